package cuda

import (
	"bytes"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"unsafe"
)

// The driver has three ways to compile PTX. cuModuleLoadData takes one thread at
// a time. The linker runs in parallel and hands back its result, but makes
// relocatable code, in which setmaxnreg is ignored (ptxas's note C7504) and a
// kernel that counts on it spills. A library has neither fault and hands back
// nothing, so the image of such a kernel is its text, and the driver's own cache
// keeps the result.
//
// A link must end on the thread that began it. Otherwise driver 580 crashes in a
// later link.

func needsLibrary(text []byte) bool { return bytes.Contains(text, []byte("setmaxnreg")) }

func (n *nvidia) compile(ptx string) (image []byte, err error) {
	text := append([]byte(ptx), 0)
	if needsLibrary(text) {
		return text, nil
	}
	err = n.callCompiler(func(options *int32, values *linkValues) (r result) {
		var state handle
		if r = n.cu.LinkCreate(uint32(len(linkOptions)), options, values, &state); r != success {
			return r
		}
		var p *byte
		var size uintptr
		if r = n.cu.LinkAddData(state, jitInputPTX, &text[0], uintptr(len(text)), cString("heddle"), 0, nil, nil); r == success {
			r = n.cu.LinkComplete(state, &p, &size)
		}
		if r == success {
			image = bytes.Clone(unsafe.Slice(p, size)) // it is the state's
		}
		if destroyed := n.cu.LinkDestroy(state); r == success {
			r = destroyed
		}
		return r
	})
	return image, err
}

// waking lets one card at a time wake the compiler, which is the process's.
var waking sync.Mutex

// wakeCompiler makes the driver load its compiler, which it would otherwise do in
// the first calls to need it. With driver 580, a first link beside a first library
// has jumped to address 0. A failure is left to the call that follows, which has a log.
func (n *nvidia) wakeCompiler() {
	waking.Lock()
	defer waking.Unlock()
	_ = n.call("starting the compiler", func() result {
		var state handle
		if r := n.cu.LinkCreate(0, nil, nil, &state); r != success {
			return r
		}
		return n.cu.LinkDestroy(state)
	})
}

// callCompiler gives f the options that ask for a log, which it adds to an error.
func (n *nvidia) callCompiler(f func(options *int32, values *linkValues) result) error {
	n.awake.Do(n.wakeCompiler)
	log := make([]byte, 16<<10)
	values := &linkValues{&log[0], uintptr(len(log) - 1)}
	err := n.call("the driver rejected it", func() result { return f(&linkOptions[0], values) })
	runtime.KeepAlive(values) // the driver points to it between calls
	if text := strings.TrimSpace(goString(&log[0])); err != nil && text != "" {
		err = fmt.Errorf("%w\n%s", err, text)
	}
	return err
}

func (n *nvidia) load(image []byte, entry string) (f function, err error) {
	open := n.loadModule
	if needsLibrary(image) {
		open = n.loadLibrary
	}
	module, err := open(image)
	if err != nil {
		return 0, err
	}
	err = n.call("loading it", func() result { return n.cu.ModuleGetFunction(&f, module, cString(entry)) })
	return f, err
}

func (n *nvidia) loadModule(image []byte) (module handle, err error) {
	if err = n.call("loading it", func() result { return n.cu.ModuleLoadData(&module, &image[0]) }); err == nil {
		n.own(func() result { return n.cu.ModuleUnload(module) })
	}
	return module, err
}

func (n *nvidia) loadLibrary(text []byte) (module handle, err error) {
	err = n.callCompiler(func(options *int32, values *linkValues) result {
		var library handle
		if r := n.cu.LibraryLoadData(&library, &text[0], options, values, uint32(len(linkOptions)), 0, 0, 0); r != success {
			return r
		}
		n.own(func() result {
			defer runtime.KeepAlive(values) // a library may compile again, for another context
			return n.cu.LibraryUnload(library)
		})
		return n.cu.LibraryGetModule(&module, library)
	})
	return module, err
}
