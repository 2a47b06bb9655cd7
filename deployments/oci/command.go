package oci

import (
	"flag"
	"fmt"
	"os"
)

// Main is the whole of a command that packs an image for each directory that it is given.
func Main(repository string, imageOf func(dir, tag string) Image) {
	output := flag.String("o", "", "the OCI archive to write")
	tag := flag.String("tag", "", "the image's tag")
	flag.Parse()
	if *output == "" || *tag == "" || flag.NArg() == 0 {
		fmt.Fprintln(os.Stderr, "usage: -o FILE -tag TAG DIR [DIR]")
		os.Exit(1)
	}
	var images []Image
	for _, dir := range flag.Args() {
		images = append(images, imageOf(dir, *tag))
	}
	if err := Write(*output, repository, *tag, images...); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
