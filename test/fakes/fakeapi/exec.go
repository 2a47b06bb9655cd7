package fakeapi

import (
	"bytes"
	"fmt"
	"io"
	"net/http"

	"golang.org/x/net/websocket"
	"k8s.io/apimachinery/pkg/util/remotecommand"
)

func (s *Server) exec(w http.ResponseWriter, r *http.Request, pod string) {
	websocket.Server{
		Handshake: func(config *websocket.Config, _ *http.Request) error {
			config.Protocol = []string{remotecommand.StreamProtocolV5Name}
			return nil
		},
		Handler: func(conn *websocket.Conn) {
			defer func() { _ = conn.Close() }()
			stdout := channel{conn, remotecommand.StreamStdOut}
			command := r.URL.Query()["command"]
			status := 0
			if s.options.Exec == nil {
				s.options.Probe(stdout, command[1])
			} else {
				stdin := readStdin(conn, r.URL.Query().Has("stdin"))
				status = s.options.Exec(pod, command, stdin, stdout, channel{conn, remotecommand.StreamStdErr})
			}
			result := `{"status": "Success"}`
			if status != 0 {
				result = fmt.Sprintf(`{"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": [{"reason": "ExitCode", "message": "%d"}]}}`, status)
			}
			fmt.Fprintln(channel{conn, remotecommand.StreamErr}, result)
		},
	}.ServeHTTP(w, r)
}

// readStdin returns all that the client sends before it closes that stream.
func readStdin(conn *websocket.Conn, isOpen bool) io.Reader {
	var stdin bytes.Buffer
	var message []byte
	for isOpen && websocket.Message.Receive(conn, &message) == nil && message[0] == remotecommand.StreamStdIn {
		stdin.Write(message[1:])
	}
	return &stdin
}

// channel is one stream of an exec. Each of its messages starts with its number.
type channel struct {
	conn   *websocket.Conn
	number byte
}

func (c channel) Write(data []byte) (int, error) {
	return len(data), websocket.Message.Send(c.conn, append([]byte{c.number}, data...))
}
