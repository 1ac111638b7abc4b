package main

import (
	"context"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is the module's, which the go command takes from the repository.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func versionCommand(c *console) *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE: c.action(func(context.Context) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			c.event("version", fields{"version": version(), "go": runtime.Version(), "platform": platform})
			c.printf("heddle %s, built with %s for %s\n", version(), runtime.Version(), platform)
			return nil
		}),
	}
}
