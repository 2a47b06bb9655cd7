package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

// withUsage adds the command's usage to the error of check, which only counts the arguments.
func withUsage(check cobra.PositionalArgs) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if err := check(command, args); err != nil {
			return fmt.Errorf("%w\nusage: %s", err, command.UseLine())
		}
		return nil
	}
}
