// Command check-image packs the image of "kubectl rdma check". It needs no container engine.
//
//	go run ./deployments/check-image -o image.tar -tag 1.0.0 dist/rdma-check/amd64 dist/rdma-check/arm64
//
// Each directory is named after its architecture, and holds what unpack.sh has put there.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/rdma-shared/rdma-shared-driver/deployments/internal/oci"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	output := flag.String("o", "", "the OCI archive to write")
	tag := flag.String("tag", "", "the image's tag")
	flag.Parse()
	if *output == "" || *tag == "" || flag.NArg() == 0 {
		return errors.New("usage: check-image -o FILE -tag TAG DIR [DIR]")
	}
	var images []oci.Image
	for _, dir := range flag.Args() {
		images = append(images, oci.Image{
			Architecture: filepath.Base(dir),
			Dir:          dir,
			Config: ocispec.ImageConfig{
				User:   "65534",
				Env:    []string{"PATH=/usr/bin"},
				Cmd:    []string{"sh"},
				Labels: map[string]string{ocispec.AnnotationVersion: *tag},
			},
		})
	}
	return oci.Write(*output, "localhost/rdma-check", *tag, images...)
}
