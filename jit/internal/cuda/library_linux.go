package cuda

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/ebitengine/purego"
)

// libraryPaths lists where the driver is: wherever the loader looks, then where
// WSL, Kubernetes, Colab and NixOS put it.
var libraryPaths = []string{
	"libcuda.so.1",
	"/usr/lib/wsl/lib/libcuda.so.1",
	"/usr/local/nvidia/lib64/libcuda.so.1",
	"/usr/lib64-nvidia/libcuda.so.1",
	"/run/opengl-driver/lib/libcuda.so.1",
}

func findLibrary() (symbols, error) {
	for _, path := range libraryPaths {
		if find, err := openLibrary(path); err == nil {
			return find, nil
		}
	}
	return nil, errors.New("no NVIDIA driver was found (libcuda.so.1)" + cardsWithoutDriver("/sys/bus/pci/devices"))
}

// openLibrary stays on one thread for each call of the loader. That keeps its error message by
// thread, and purego asks for it in a second call.
func openLibrary(path string) (symbols, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	library, err := purego.Dlopen(path, purego.RTLD_LAZY|purego.RTLD_LOCAL)
	if err != nil {
		return nil, err
	}
	return func(name string) uintptr {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		p, _ := purego.Dlsym(library, name)
		return p
	}, nil
}

// cardsWithoutDriver looks for graphics cards in a folder of PCI devices, and returns advice
// to append to the error about a missing driver.
func cardsWithoutDriver(folder string) string {
	devices, _ := os.ReadDir(folder)
	found := ""
	for _, device := range devices {
		read := func(name string) string {
			text, _ := os.ReadFile(filepath.Join(folder, device.Name(), name))
			return strings.TrimSpace(string(text))
		}
		if !strings.HasPrefix(read("class"), "0x03") { // display controllers
			continue
		}
		switch read("vendor") {
		case "0x10de":
			return ", though there is an NVIDIA card; install driver 470 or later, or let the container see it"
		case "0x1002":
			found = "; the card is AMD's, and heddle writes code for NVIDIA's alone"
		case "0x8086":
			found = cmp.Or(found, "; the card is Intel's, and heddle writes code for NVIDIA's alone")
		}
	}
	return found
}
