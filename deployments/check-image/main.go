// Command check-image packs the image of "kubectl rdma check". It needs no container engine.
//
//	go run ./deployments/check-image -o image.tar -tag 1.0.0 dist/rdma-check/amd64 dist/rdma-check/arm64
//
// Each directory is named after its architecture, and holds what unpack.sh has put there.
package main

import (
	"path/filepath"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/rdma-shared/rdma-shared-driver/deployments/oci"
)

func main() {
	oci.Main("localhost/rdma-check", image)
}

func image(dir, tag string) oci.Image {
	return oci.Image{
		Architecture: filepath.Base(dir),
		Dir:          dir,
		Config: ocispec.ImageConfig{
			User:   "65534",
			Env:    []string{"PATH=/usr/bin"},
			Cmd:    []string{"sh"},
			Labels: map[string]string{ocispec.AnnotationVersion: tag},
		},
	}
}
