package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/heddle-ml/heddle/internal/bytesize"
	"github.com/heddle-ml/heddle/jit"
)

func devicesCommand(c *console) *cobra.Command {
	var arch string
	cmd := &cobra.Command{
		Use:   "devices",
		Short: "List the devices and what each supports",
		Long: `Devices lists the cards and the CPU, each with its fastest matrix unit. Every dtype
works on every device: an emulated one is stored as it is, and computed in 32 bits.
The last column is the instruction that multiplies int8, for --matmul int8.`,
		Example: "  heddle devices --target sm_70",
		Args:    cobra.NoArgs,
		RunE: c.action(func(context.Context) error {
			if arch == "" {
				printDevices(c, jit.Devices())
				return nil
			}
			dev, err := jit.Open(noDevice, jit.Options{Target: arch})
			if err != nil {
				return err
			}
			printDevices(c, []jit.Info{dev.Info()})
			return dev.Close()
		}),
	}
	cmd.Flags().Var(target{(*name)(&arch)}, "target", "describe this architecture instead, such as sm_75")
	return cmd
}

func printDevices(c *console, devices []jit.Info) {
	names := []string{"fp32", "bf16", "fp16"}
	rows := [][]string{append([]string{"device", "name", "target", "matrix unit", "free memory"}, append(names, "int8")...)}
	for _, d := range devices {
		row, support := []string{d.ID, d.Name, d.Target, d.MMA, "-"}, map[string]string{}
		if d.TotalMemory > 0 {
			row[len(row)-1] = bytesize.Format(d.FreeMemory) + " of " + bytesize.Format(d.TotalMemory)
		}
		for _, name := range names {
			support[name] = "emulated"
			if d.Native(dtypes[name]) {
				support[name] = "native"
			}
			row = append(row, support[name])
		}
		rows = append(rows, append(row, cmp.Or(d.Int8, "emulated")))
		c.event("device", fields{
			"id": d.ID, "name": d.Name, "target": d.Target, "mma": d.MMA, "dtypes": support, "int8": d.Int8,
			"total_bytes": d.TotalMemory, "free_bytes": d.FreeMemory,
		})
		if d.Note != "" {
			c.notice(d.Note)
		}
	}
	c.printf("%s", table(rows))
}
