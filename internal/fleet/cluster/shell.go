package cluster

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// maxShellBytes has room for the survey of a node with hundreds of HCAs.
const maxShellBytes = 4 << 20

// ErrNoShell is the error for a container that cannot run a script.
var ErrNoShell = errors.New("the image has no sh")

var (
	// noShell matches what runc and crun say.
	noShell = regexp.MustCompile("[\"`']sh[\"`'].* not found")
	// indentAndComments matches a script's indentation and its lines of comment.
	indentAndComments = regexp.MustCompile(`(?m)^\t*(#.*\n)?`)
)

// LacksShell reports whether a runtime's message says that there is no sh.
func LacksShell(message string) bool { return noShell.MatchString(message) }

// Shell runs a script in a container, and returns its output. The first of args is the script's name.
// The timeout ends only the wait: a script must end by itself.
func (c *Client) Shell(ctx context.Context, container Container, timeout time.Duration, script string, args ...string) (string, error) {
	// The command travels in the URL, which proxies limit to 8 KiB or so.
	command := append([]string{"sh", "-c", indentAndComments.ReplaceAllString(script, "")}, args...)
	result, err := c.execute(ctx, execution{Container: container, command: command, timeout: timeout, maxBytes: maxShellBytes})
	switch {
	case err != nil:
		return "", err
	case result.err == nil:
		return string(result.stdout), nil
	case LacksShell(result.err.Error() + string(result.stderr)):
		return "", ErrNoShell
	default:
		// The container has chosen this text, and must not get a line of its own with it.
		return "", errors.New(strings.Join(strings.Fields(fmt.Sprintf("%.300v %.300s", result.err, result.stderr)), " "))
	}
}
