package lab

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// shell is a root shell on a guest's second serial port.
type shell struct {
	sync.Mutex
	conn  net.Conn
	lines *bufio.Reader
}

// Guest runs a script as root on the first node, stopping at its first failure, and returns its output.
func (l *Lab) Guest(script string) (string, error) { return l.guests[0].shell.run(script) }

// OnNode is Guest for the node of a name.
func (l *Lab) OnNode(node, script string) (string, error) {
	for _, g := range l.guests {
		if g.name == node {
			return g.shell.run(script)
		}
	}
	return "", fmt.Errorf("the lab has no node %q", node)
}

// OnEachNode runs a script on all nodes at once.
func (l *Lab) OnEachNode(script string) error {
	var all errgroup.Group
	for _, g := range l.guests {
		all.Go(func() error { _, err := g.shell.run(script); return err })
	}
	return all.Wait()
}

func (s *shell) run(script string) (string, error) {
	s.Lock()
	defer s.Unlock()
	// The output ends on a line of ours, since a daemon that the script starts may keep the port open.
	end := fmt.Sprintf("end-%d ", time.Now().UnixNano())
	quoted := "'" + strings.ReplaceAll(script, "'", `'\''`) + "'"
	if err := s.conn.SetDeadline(time.Now().Add(5 * time.Minute)); err != nil {
		return "", err
	}
	if _, err := fmt.Fprintf(s.conn, "sh -ec %s </dev/null; printf '\\n%s%%d\\n' $?\n", quoted, end); err != nil {
		return "", err
	}
	var out strings.Builder
	for {
		line, err := s.lines.ReadString('\n')
		if err != nil {
			return "", fmt.Errorf("in the guest, %s: %w\n%s", script, err, &out)
		}
		if status, done := strings.CutPrefix(line, end); done {
			if status != "0\n" {
				err = fmt.Errorf("in the guest, %s: exit status %s%s", script, status, &out)
			}
			return strings.TrimSpace(out.String()), err
		}
		out.WriteString(line)
	}
}
