// Command container is the definition of the driver's image. It needs no container engine.
//
//	go run ./deployments/container -o image.tar -tag 1.0.0 dist/linux-amd64 dist/linux-arm64
//
// Each directory is named after its architecture, and holds the static binaries.
package main

import (
	"path/filepath"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/rdma-shared/rdma-shared-driver/deployments/oci"
)

func main() {
	oci.Main("localhost/rdma-shared-driver", image)
}

func image(dir, tag string) oci.Image {
	return oci.Image{
		Architecture: strings.TrimPrefix(filepath.Base(dir), "linux-"),
		Dir:          dir,
		Prefix:       "bin",
		// The original plugin's path, and its entrypoint, so that a swap of images is all that it takes.
		Links: map[string]string{"bin/k8s-rdma-shared-dp": "legacy-plugin"},
		Config: ocispec.ImageConfig{
			// Go keeps caches and a collector thread for each processor, which cost 7 MiB on a node with 128.
			Env:        []string{"PATH=/bin", "GOMAXPROCS=2"},
			Entrypoint: []string{"/bin/k8s-rdma-shared-dp"},
			Labels:     map[string]string{ocispec.AnnotationVersion: tag, ocispec.AnnotationLicenses: "Apache-2.0"},
		},
	}
}
