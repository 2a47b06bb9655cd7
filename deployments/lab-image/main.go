// Command lab-image packs a directory as an image for the lab's test pods. test/lab/setup.sh runs it.
package main

import (
	"fmt"
	"os"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/rdma-shared/rdma-shared-driver/deployments/oci"
)

func main() {
	if len(os.Args) != 4 {
		fmt.Fprintln(os.Stderr, "usage: lab-image DIR REPOSITORY ARCHIVE")
		os.Exit(1)
	}
	// With this command it serves as the sandbox image too.
	config := ocispec.ImageConfig{Env: []string{"PATH=/usr/bin:/bin"}, Cmd: []string{"sleep", "infinity"}, StopSignal: "SIGKILL"}
	image := oci.Image{Architecture: "amd64", Dir: os.Args[1], Config: config}
	if err := oci.Write(os.Args[3], os.Args[2], "lab", image); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
