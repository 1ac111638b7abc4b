package cuda

import (
	"errors"

	"golang.org/x/sys/windows"
)

func findLibrary() (symbols, error) {
	library, err := windows.LoadLibraryEx("nvcuda.dll", 0, windows.LOAD_LIBRARY_SEARCH_SYSTEM32)
	if err != nil {
		return nil, errors.New("no NVIDIA driver was found (nvcuda.dll); other makers' cards are not used")
	}
	return func(name string) uintptr {
		p, _ := windows.GetProcAddress(library, name)
		return p
	}, nil
}
