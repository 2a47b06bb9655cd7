//go:build lab

package e2e

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

func TestDistWorksOutsideTheCheckout(t *testing.T) {
	dir := t.TempDir()
	local(t, checkout.Path(), "make", "dist", "VERSION=1.2.3", "DIST="+dir)
	h.Equal(t, "version", "kubelet-plugin 1.2.3\n", local(t, dir, "linux-amd64/kubelet-plugin", "--version"))
	h.Equal(t, "the plugin's version", "kubectl rdma version 1.2.3\n", local(t, dir, "kubectl-rdma/linux-amd64/kubectl-rdma", "--version"))
	for name, magic := range map[string]string{"darwin-arm64/kubectl-rdma": "\xcf\xfa\xed\xfe", "windows-amd64/kubectl-rdma.exe": "MZ"} {
		binary, err := os.ReadFile(dir + "/kubectl-rdma/" + name)
		h.Must(t, err)
		h.Equal(t, "the start of "+name, magic, string(binary[:len(magic)]))
	}
	h.Contains(t, local(t, dir, checkout.Cached("helm/helm"), "template", "rdma-shared-driver-1.2.3.tgz", "--set", "monitoring.dashboard.enabled=true"),
		`image: "localhost/rdma-shared-driver:1.2.3"`, "RDMA shared pools")

	// The README's way to a registry, to one on loopback, and back out of it.
	h.Must(t, os.WriteFile(dir+"/registry.yml", []byte("{version: 0.1, storage: {inmemory: {}}}"), 0o644))
	registry := listenOn(t, dir, "env", "REGISTRY_HTTP_ADDR=ADDRESS", checkout.Cached("registry/usr/bin/docker-registry"), "serve", "registry.yml")
	image := "docker://" + registry + "/rdma-shared-driver:1.2.3"
	h.Eventually(t, "the registry", nil, func() error {
		return exec.Command("skopeo", "login", "--authfile", dir+"/auth.json", "--tls-verify=false", "-u", "a", "-p", "b", registry).Run()
	})
	local(t, dir, "skopeo", "copy", "--all", "--dest-tls-verify=false", "oci-archive:rdma-shared-driver-1.2.3.oci.tar", image)
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		local(t, dir, "skopeo", "--override-arch", arch, "copy", "--src-tls-verify=false", image, "dir:"+arch)
		local(t, dir+"/"+arch, "sh", "-c", "tar -xf $(ls -S | head -n 1)")
		for _, name := range []string{"kubelet-plugin", "k8s-rdma-shared-dp", "rdma-hook"} {
			binary, err := elf.Open(dir + "/" + arch + "/bin/" + name)
			h.Must(t, err)
			h.Equal(t, arch+" "+name, machine, binary.Machine)
			binary.Close()
		}
	}
	h.Equal(t, "version in the image", "legacy-plugin 1.2.3\n", local(t, dir, "amd64/bin/k8s-rdma-shared-dp", "-v"))

	checkImage := "docker://" + registry + "/rdma-check:1.2.3"
	local(t, dir, "skopeo", "copy", "--all", "--dest-tls-verify=false", "oci-archive:rdma-check-1.2.3.oci.tar", checkImage)
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		root := dir + "/check-" + arch
		local(t, dir, "skopeo", "--override-arch", arch, "copy", "--src-tls-verify=false", checkImage, "dir:"+root)
		local(t, root, "sh", "-c", "tar -xf $(ls -S | head -n 1)")
		for _, name := range []string{"bin/sh", "bin/sleep", "bin/ib_write_bw", "bin/ibv_devinfo", "lib/*/libibverbs/libmlx5-*"} {
			hasAllLibraries(t, root, name, machine)
		}
	}
}

// hasAllLibraries checks a file of an unpacked image, and each library that it loads.
func hasAllLibraries(t *testing.T, root, pattern string, machine elf.Machine) {
	t.Helper()
	names, _ := filepath.Glob(filepath.Join(root, pattern))
	if len(names) == 0 {
		t.Fatalf("%s has no %s", root, pattern)
	}
	binary, err := elf.Open(names[0])
	h.Must(t, err)
	defer binary.Close()
	h.Equal(t, names[0], machine, binary.Machine)
	libraries, err := binary.ImportedLibraries()
	h.Must(t, err)
	for _, library := range libraries {
		hasAllLibraries(t, root, "lib/*-linux-gnu/"+library, machine)
	}
}

// The module's URL is pointed at a copy of the last commit, with a module cache of its own that is filled from the usual one.
func TestGoInstall(t *testing.T) {
	const module = "github.com/rdma-shared/rdma-shared-driver"
	dir := t.TempDir()
	local(t, dir, "git", "init", "-q", "--bare", "repo")
	local(t, dir+"/repo", "git", "fetch", "-q", "--depth=1", checkout.Path(), "HEAD:refs/tags/v0.9.0")
	local(t, checkout.Path(), "go", "mod", "download")
	downloads := strings.TrimSpace(local(t, dir, "go", "env", "GOMODCACHE")) + "/cache/download"
	local(t, dir, "env", "GOBIN="+dir, "GOMODCACHE="+dir+"/modules", "GOFLAGS=-trimpath -modcacherw", "GONOSUMDB=*",
		"GONOPROXY="+module, "GOPROXY=file://"+downloads+","+strings.TrimSpace(local(t, dir, "go", "env", "GOPROXY")),
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+dir+"/repo.insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
		"go", "install", module+"/cmd/kubelet-plugin@v0.9.0", module+"/cmd/legacy-plugin@v0.9.0", module+"/cmd/kubectl-rdma@v0.9.0")
	h.Equal(t, "version", "kubectl rdma version v0.9.0\n", local(t, dir, "./kubectl-rdma", "--version"))
	for _, name := range []string{"kubelet-plugin", "legacy-plugin"} {
		h.Equal(t, "version", name+" v0.9.0\n", local(t, dir, "./"+name, "--version"))
	}
}
