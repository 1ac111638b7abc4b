package mpi

import (
	"time"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

func open(path string) (*library, error) {
	object, err := purego.Dlopen(path, purego.RTLD_LAZY|purego.RTLD_LOCAL)
	if err != nil {
		return nil, err
	}
	l, err := bind(path, func(name string) uintptr {
		p, _ := purego.Dlsym(object, name)
		return p
	})
	switch {
	case err != nil:
		return nil, err
	case l.abi == mpich:
		// Since 4.2 it tells its launcher that it is done from an atexit handler, and
		// the launcher kills all ranks if one exits without that. Go's exit runs no
		// such handler; unloading the library does.
		l.unload = func() { _ = purego.Dlclose(object) }
	default: // the plug-ins of older Open MPIs take their symbols from it
		_, err = purego.Dlopen(path, purego.RTLD_LAZY|purego.RTLD_GLOBAL)
	}
	return l, err
}

// sleep blocks the thread. [time.Sleep] would round a short time up to a millisecond.
func sleep(d time.Duration) {
	length := unix.NsecToTimespec(int64(d))
	_ = unix.Nanosleep(&length, nil) // a signal only makes it shorter
}

// keepSignals returns a function that puts Go's signal handlers back. UCX and PSM
// install their own as MPI loads them, which would turn a panic into a crash, and
// Ctrl-C into an exit without a checkpoint.
func keepSignals() (restore func()) {
	type action [4]uint64 // the kernel's struct sigaction, which need not be understood
	sigaction := func(signal unix.Signal, set, get *action) bool {
		const maskBytes = 8
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal),
			uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(get)), maskBytes, 0, 0)
		return errno == 0
	}
	kept := map[unix.Signal]*action{}
	for _, signal := range []unix.Signal{
		unix.SIGHUP, unix.SIGINT, unix.SIGTERM, unix.SIGILL, unix.SIGABRT, unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV,
	} {
		if a := new(action); sigaction(signal, nil, a) {
			kept[signal] = a
		}
	}
	return func() {
		for signal, a := range kept {
			sigaction(signal, a, nil)
		}
	}
}
