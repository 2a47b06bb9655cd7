package problem

import (
	"errors"
	"syscall"
)

// IsShortage reports whether err comes from a lack of file descriptors or of memory. The caller has then learned
// nothing about the file, and should keep what it knew.
func IsShortage(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM)
}

// Cause returns the system's error in err, if it has one. That lacks the name of a temporary file, which would make
// each try a new problem.
func Cause(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return err
}
