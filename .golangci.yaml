version: "2"
run:
  build-tags: [lab]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, gocritic, intrange, misspell, nolintlint, revive, unconvert, unparam]
  settings:
    errcheck:
      # Their failure leaves nothing to do: what was written is checked where it matters.
      exclude-functions:
        - (*os.File).Close
        - (*os.Root).Close
        - (io.Closer).Close
        - (net.Conn).Close
        - (net.Listener).Close
        - (*net.UnixListener).Close
        - (*net/http.Server).Close
        - (*debug/elf.File).Close
        - (*github.com/fsnotify/fsnotify.Watcher).Close
        - (*google.golang.org/grpc.ClientConn).Close
        - golang.org/x/sys/unix.Close
        - fmt.Fprintf
        - fmt.Fprintln
        - os.Remove
        - os.RemoveAll
formatters:
  enable: [gofmt]
