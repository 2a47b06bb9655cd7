// Package oci packs directories as an OCI image archive, for the driver's image and the lab's.
package oci

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	_ "crypto/sha256" // for digest
)

// Image is an image of one layer, for Linux on one architecture.
type Image struct {
	Architecture string
	Dir          string            // the layer's files
	Prefix       string            // where they go
	Links        map[string]string // more symbolic links, from name to target
	Config       ocispec.ImageConfig
}

// layout is the files of an archive.
type layout struct {
	files map[string][]byte
	err   error
}

func (l *layout) blob(mediaType string, data []byte) ocispec.Descriptor {
	sum := digest.FromBytes(data)
	l.files["blobs/sha256/"+sum.Encoded()] = data
	return ocispec.Descriptor{MediaType: mediaType, Digest: sum, Size: int64(len(data))}
}

func (l *layout) check(data []byte, err error) []byte {
	l.err = errors.Join(l.err, err)
	return data
}

// Write writes the images under one name. The same files give the same archive.
func Write(file, repository, tag string, images ...Image) error {
	l := &layout{files: map[string][]byte{}}
	version := specs.Versioned{SchemaVersion: 2}
	platforms := ocispec.Index{Versioned: version, MediaType: ocispec.MediaTypeImageIndex}
	for _, image := range images {
		platform := ocispec.Platform{OS: "linux", Architecture: image.Architecture}
		layer := l.blob(ocispec.MediaTypeImageLayer, l.check(image.layer()))
		config := l.blob(ocispec.MediaTypeImageConfig, l.check(json.Marshal(ocispec.Image{
			Platform: platform, Config: image.Config, RootFS: ocispec.RootFS{Type: "layers", DiffIDs: []digest.Digest{layer.Digest}}})))
		manifest := l.blob(ocispec.MediaTypeImageManifest, l.check(json.Marshal(ocispec.Manifest{
			Versioned: version, MediaType: ocispec.MediaTypeImageManifest, Config: config, Layers: []ocispec.Descriptor{layer}})))
		manifest.Platform = &platform
		platforms.Manifests = append(platforms.Manifests, manifest)
	}
	top := l.blob(ocispec.MediaTypeImageIndex, l.check(json.Marshal(platforms)))
	top.Annotations = map[string]string{ocispec.AnnotationRefName: tag, "io.containerd.image.name": repository + ":" + tag}
	l.files[ocispec.ImageIndexFile] = l.check(json.Marshal(ocispec.Index{Versioned: version, Manifests: []ocispec.Descriptor{top}}))
	l.files[ocispec.ImageLayoutFile] = l.check(json.Marshal(ocispec.ImageLayout{Version: ocispec.ImageLayoutVersion}))

	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(l.files)) {
		l.err = errors.Join(l.err, add(archive, &tar.Header{Name: name, Mode: 0o644}, l.files[name]))
	}
	if err := errors.Join(l.err, archive.Close()); err != nil {
		return err
	}
	return os.WriteFile(file, out.Bytes(), 0o644)
}

// layer returns the files as a tar archive in which root owns all, and all can be read and run.
func (image Image) layer() ([]byte, error) {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	err := fs.WalkDir(os.DirFS(image.Dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		header := &tar.Header{Name: path.Join(image.Prefix, name), Mode: 0o755}
		source := filepath.Join(image.Dir, name)
		var data []byte
		switch entry.Type() {
		case fs.ModeDir:
			header.Typeflag = tar.TypeDir
		case fs.ModeSymlink:
			header.Typeflag = tar.TypeSymlink
			header.Linkname, err = os.Readlink(source)
		default:
			data, err = os.ReadFile(source)
		}
		return errors.Join(err, add(archive, header, data))
	})
	for _, name := range slices.Sorted(maps.Keys(image.Links)) {
		err = errors.Join(err, add(archive, &tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: image.Links[name], Mode: 0o777}, nil))
	}
	err = errors.Join(err, archive.Close())
	return out.Bytes(), err
}

func add(archive *tar.Writer, header *tar.Header, data []byte) error {
	header.Size = int64(len(data))
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err := archive.Write(data)
	return err
}
