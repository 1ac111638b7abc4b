package jit

import (
	"slices"

	"github.com/heddle-ml/heddle/internal/ir"
	"github.com/heddle-ml/heddle/tensor"
)

// Info describes a device at one moment.
type Info struct {
	ID     string // as [Open] takes it: "cpu", "cuda:0", "sim" or "none"
	Name   string // the product name, such as "Tesla T4"
	Target string // what code is generated for: "sm_75", or on the CPU "avx2"
	MMA    string // the fastest matrix unit: "fma", "m8n8k4", "m16n8k8", "m16n8k16" or "wgmma"
	Int8   string // what multiplies I8: "dp4a", "m8n8k16", "m16n8k32", "wgmma", "avx2", "vnni", or "" if that is emulated
	Note   string // why "auto" took no GPU

	// TotalMemory is the device's memory in bytes, and FreeMemory what can still
	// be allocated of it within Options.MaxMemory. Both are 0 if unknown.
	TotalMemory, FreeMemory int
	// Capacity is the most that the device can hold: FreeMemory and what it holds
	// already. It is 0 if unknown.
	Capacity int

	emulated []ir.DType
}

// Native reports whether the hardware multiplies matrices of the given dtype.
// Any other dtype is emulated: stored as it is, and widened to be computed with.
func (i Info) Native(dtype tensor.DType) bool {
	if dtype == tensor.I8 {
		return i.Int8 != ""
	}
	return dtype.IsFloat() && !slices.Contains(i.emulated, ir.DType(dtype))
}

// FasterInInt8 reports whether matmuls of I8 are faster than those of any floats. A V100 has an
// instruction for them, but tensor cores only for fp16.
func (i Info) FasterInInt8() bool { return i.Int8 != "" && (i.Int8 != "dp4a" || i.MMA == "fma") }

// Info describes d.
func (d *Device) Info() Info {
	b := d.backend.Info()
	info := Info{
		ID: d.id, Name: b.Name, Target: b.Target, MMA: b.MMA, Int8: b.Int8, Note: d.note,
		TotalMemory: b.Total, FreeMemory: b.Free, emulated: b.Emulated,
	}
	held, _ := d.budget.Held()
	if limit := d.budget.Limit; limit > 0 {
		info.FreeMemory = limit - held
		if b.Total > 0 {
			info.FreeMemory = min(info.FreeMemory, b.Free)
		}
	}
	if b.Total > 0 || d.budget.Limit > 0 {
		info.Capacity = info.FreeMemory + held
	}
	return info
}

// Stats counts what a device has used and done.
type Stats struct {
	// Bytes is the memory that the device holds, some of it only for reuse, and
	// PeakBytes the most that it has held.
	Bytes, PeakBytes int
	// DriverBytes is that peak as the driver sees it: the card's free memory when it was opened,
	// minus the lowest free memory since. So it includes the kernels' code, and whatever other
	// processes have taken. It is 0 on other devices.
	DriverBytes int
	// Compiled counts the kernels that were compiled, not read from the cache. It
	// is 0 on the CPU, which compiles none.
	Compiled int
}

// Stats returns d's counts.
func (d *Device) Stats() Stats {
	held, peak := d.budget.Held()
	info := d.backend.Info()
	return Stats{Bytes: held, PeakBytes: peak, DriverBytes: info.Taken, Compiled: info.Compiled}
}
