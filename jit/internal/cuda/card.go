package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/heddle-ml/heddle/internal/ptxops"
	"github.com/heddle-ml/heddle/jit/internal/backend"
	"github.com/heddle-ml/heddle/ptx"
)

// symbols returns the address of a library's function, or 0.
type symbols func(name string) uintptr

// oldestCUDA is the version that driver 470 reports.
const oldestCUDA = 11040

// A system is an initialised driver.
type system struct {
	*api
	version int // of CUDA, as 12040 for 12.4
	cards   int
}

var installed = sync.OnceValues(func() (*system, error) {
	find, err := findLibrary()
	if err != nil {
		return nil, err
	}
	return start(bind(find))
})

// Cards returns the number of NVIDIA cards; 0 if their driver does not work.
func Cards() int {
	s, err := installed()
	if err != nil {
		return 0
	}
	return s.cards
}

func start(a *api, missing []string) (*system, error) {
	var version, cards int32
	if a.DriverGetVersion != nil && a.DriverGetVersion(&version) == success && version < oldestCUDA {
		return nil, fmt.Errorf("the NVIDIA driver is too old: it has CUDA %s, and %s is needed; install driver 470 or later",
			cudaVersion(int(version)), cudaVersion(oldestCUDA))
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("the NVIDIA driver lacks %s; install driver 470 or later", strings.Join(missing[:min(len(missing), 3)], ", "))
	}
	if err := a.check("starting the NVIDIA driver", a.Init(0)); err != nil {
		return nil, err
	}
	if err := a.check("counting the NVIDIA cards", a.DeviceGetCount(&cards)); err != nil {
		return nil, err
	}
	return &system{a, int(version), int(cards)}, nil
}

func cudaVersion(v int) string { return fmt.Sprintf("%d.%d", v/1000, v%1000/10) }

// A card holds the properties that the driver reports.
type card struct {
	device   int32
	name     string
	own      ptx.Target // the best that the card and its driver can run
	watchdog bool       // whether long work gets killed
	unified  bool       // whether the card's memory is the host's
}

func (s *system) card(ordinal int) (c card, err error) {
	if s.cards == 0 {
		return c, errors.New("the NVIDIA driver sees no card; " + advice[errNoDevice])
	}
	if ordinal >= s.cards {
		return c, fmt.Errorf("there is no cuda:%d; the last card is cuda:%d", ordinal, s.cards-1)
	}
	const doing = "asking the driver about the card"
	if err := s.check(doing, s.DeviceGet(&c.device, int32(ordinal))); err != nil {
		return c, err
	}
	name := make([]byte, 256)
	err = s.check(doing, s.DeviceGetName(&name[0], int32(len(name)-1), c.device))
	c.name = goString(&name[0])
	ask := func(attribute int32) int {
		var value int32
		if err == nil {
			err = s.check(doing, s.DeviceGetAttribute(&value, attribute, c.device))
		}
		return int(value)
	}
	sm := 10*ask(attrMajor) + ask(attrMinor)
	if err == nil {
		c.own, err = ptx.CardTarget(sm, c.name)
	}
	c.own.SMs, c.own.ThreadsPerSM = ask(attrSMs), ask(attrThreadsPerSM)
	c.own.SharedPerBlock, c.own.SharedPerSM = max(ask(attrSharedPerBlock), ask(attrSharedOptIn)), ask(attrSharedPerSM)
	c.own.FastFP64 = ask(attrFP64Ratio) == 2
	c.watchdog, c.unified = ask(attrWatchdog) != 0, ask(attrIntegrated) != 0
	if c.own.Has(ptxops.TensorLoad, 0) && (s.TensorMapEncodeTiled == nil || s.LibraryLoadData == nil) { // Hopper, before CUDA 12
		c.own.Name, c.own.ISA, c.own.Unit = "sm_90", 80, ptx.M16N8K16
	}
	return c, err
}

// target returns the named target, or the card's own, as the card can run it.
func (c card) target(name string) (ptx.Target, error) {
	if name == "" {
		return c.own, nil
	}
	t, err := ptx.ParseTarget(name)
	switch {
	case err != nil:
		return t, err
	case t.SM == c.own.SM:
		return c.own, nil
	case !c.own.Runs(t):
		return t, fmt.Errorf("the %s (%s) cannot run code for %s; choose an older target, or none", c.name, c.own.Name, t.Name)
	}
	t.SMs = c.own.SMs // grids fill the card that there is
	t.FastFP64 = t.FastFP64 && c.own.FastFP64
	t.ThreadsPerSM = min(t.ThreadsPerSM, c.own.ThreadsPerSM)
	t.SharedPerBlock, t.SharedPerSM = min(t.SharedPerBlock, c.own.SharedPerBlock), min(t.SharedPerSM, c.own.SharedPerSM)
	return t, nil
}

// BusID returns a card's PCI address, or "" if d is not a card. Unlike the card's number, it
// is the same in every process. NCCL also tells cards apart by it.
func BusID(d backend.Device) (id string, err error) {
	n, ok := cardOf(d)
	if !ok {
		return "", nil
	}
	ask := func(attribute int32) (value int32) {
		r := n.cu.DeviceGetAttribute(&value, attribute, n.device)
		err = cmp.Or(err, n.cu.check("asking the driver about the card", r))
		return value
	}
	id = fmt.Sprintf("%04x:%02x:%02x", ask(attrPCIDomain), ask(attrPCIBus), ask(attrPCIDevice))
	return id, err
}

func cardOf(b backend.Device) (*nvidia, bool) {
	d, ok := b.(*device)
	if !ok {
		return nil, false
	}
	n, ok := d.driver.(*nvidia)
	return n, ok
}
