package cli

import "errors"

// findingError is the error of a command that did its work, and found something wrong in the cluster.
type findingError string

func (e findingError) Error() string { return string(e) }

// ExitStatus lets a script tell a finding, which is 2, from a command that could not do its work, which is 1.
func ExitStatus(err error) int {
	var finding findingError
	switch {
	case err == nil:
		return 0
	case errors.As(err, &finding):
		return 2
	default:
		return 1
	}
}
