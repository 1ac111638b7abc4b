package main

import (
	"cmp"
	"context"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// release is the newest version in CHANGELOG.md.
const release = "0.2.0"

// described is set by the Makefile to what git describe says.
var described string

// revision names the source that was built: the module version that the go command has stamped.
// It stamps none in a linked git worktree, and then the Makefile's is used.
func revision() string {
	const unknown = "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != unknown {
		return info.Main.Version
	}
	return cmp.Or(described, unknown)
}

func versionCommand(c *console) *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE: c.action(func(context.Context) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			c.event("version", fields{"version": release, "revision": revision(), "go": runtime.Version(), "platform": platform})
			c.printf("heddle %s, built with %s for %s from %s\n", release, runtime.Version(), platform, revision())
			return nil
		}),
	}
}
