package install

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const program = "#!/bin/true\n"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newInstaller returns an installer on a host that has this process's mounts.
func newInstaller(t *testing.T) *Installer {
	root := t.TempDir()
	must(t, os.WriteFile(root+"/rdma-hook", []byte(program), 0o644))
	must(t, os.Mkdir(root+"/proc", 0o755))
	must(t, os.Symlink("/proc/self", root+"/proc/1"))
	return NewInstaller(root, root+"/hooks/dra", root)
}

func checkInstalled(t *testing.T, i *Installer) {
	t.Helper()
	text, err := os.ReadFile(i.Path())
	must(t, err)
	info, err := os.Lstat(i.Path())
	must(t, err)
	if string(text) != program || info.Mode() != 0o755 || !i.Usable() || i.Problems() != nil {
		t.Errorf("the copy is %q with mode %v; usable: %v; problems: %v", text, info.Mode(), i.Usable(), i.Problems())
	}
}

func checkUnusable(t *testing.T, i *Installer, cause string) {
	t.Helper()
	problems := i.Problems()
	if i.Usable() || len(problems) != 1 || !strings.Contains(problems[0].Message, cause) || !strings.Contains(problems[0].Remedy, "cdi.hookDir") {
		t.Errorf("usable: %v; problems: %v", i.Usable(), problems)
	}
}

func TestADamagedCopyIsRestored(t *testing.T) {
	for name, damage := range map[string]func(path string) error{
		"deleted":                 os.Remove,
		"gone with its directory": func(path string) error { return os.RemoveAll(filepath.Dir(path)) },
		"truncated":               func(path string) error { return os.Truncate(path, 3) },
		"not executable":          func(path string) error { return os.Chmod(path, 0o644) },
		"another version": func(path string) error {
			must(t, os.WriteFile(path+".new", []byte(strings.ToUpper(program)), 0o755))
			return os.Rename(path+".new", path)
		},
	} {
		t.Run(name, func(t *testing.T) {
			i := newInstaller(t)
			i.Install()
			must(t, damage(i.Path()))
			i.Install()
			checkInstalled(t, i)
		})
	}
}

func TestAnIntactCopyIsLeftAlone(t *testing.T) {
	i := newInstaller(t)
	i.Install()
	must(t, os.Remove(i.source))
	i.Install()
	checkInstalled(t, i)
}

func TestACopyThatFailsIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := newInstaller(t)
		must(t, os.WriteFile(filepath.Dir(i.dir), nil, 0o644))
		i.Install()
		checkUnusable(t, i, "cannot be copied to "+i.dir+": not a directory")
		must(t, os.Remove(filepath.Dir(i.dir)))
		time.Sleep(retryPause)
		i.Install()
		checkInstalled(t, i)
	})
}

func TestInDoubtTheHookIsUnusable(t *testing.T) {
	noProgram := newInstaller(t)
	must(t, os.Remove(noProgram.source))
	noProgram.Install()
	checkUnusable(t, noProgram, "the program cannot be read")

	noTable := newInstaller(t)
	must(t, os.Remove(filepath.Dir(noTable.mounts.hostTable)))
	noTable.Install()
	checkUnusable(t, noTable, "the host's mount table cannot be read")
}
