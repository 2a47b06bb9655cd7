package integration

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/rdma-shared/rdma-shared-driver/test/checkout"
	h "github.com/rdma-shared/rdma-shared-driver/test/harness"
)

const module = "github.com/rdma-shared/rdma-shared-driver/"

func goList(t *testing.T, args ...string) string {
	t.Helper()
	stdout, stderr, status := run(t, "go", append([]string{"list"}, args...)...)
	if status != 0 {
		t.Fatal(stderr)
	}
	return stdout
}

// docs/reference/architecture.md shows these floors.
func TestImportsGoDownTheFloors(t *testing.T) {
	t.Parallel()
	const (
		frontEnds = "pkg/dra|pkg/deviceplugin|pkg/cdi"
		programs  = "internal/agent|internal/fleet|internal/cli|internal/hook/"
	)
	for packages, forbidden := range map[string]string{
		"./api":                                    module,
		"./pkg/...":                                module + "(" + programs + ")",
		"./pkg/config ./pkg/host":                  module + "(pkg/pool|" + frontEnds + ")",
		"./pkg/pool":                               module + "(pkg/diagnosis|pkg/config|" + frontEnds + ")",
		"./pkg/diagnosis":                          module + "(" + frontEnds + ")",
		"./pkg/dra":                                module + "pkg/deviceplugin",
		"./pkg/deviceplugin":                       module + "pkg/dra",
		"./internal/agent/daemon":                  module + "(pkg/dra|pkg/deviceplugin)",
		"./internal/agent/...":                     module + "(internal/fleet|internal/cli)",
		"./internal/hook/...":                      module + "(pkg/pool|internal/agent|internal/fleet|internal/cli)",
		"./internal/cli ./internal/fleet/...":      module + "(pkg/host|internal/agent)",
		"./api ./internal/... ./pkg/... ./cmd/...": module + "test/",
	} {
		imports := goList(t, append([]string{"-f", `{{join .Deps "\n"}}`}, strings.Fields(packages)...)...)
		h.Equal(t, "what "+packages+" must not import", nil, regexp.MustCompile(forbidden+".*").FindAllString(imports, -1))
	}
	// A program other than kubectl rdma must be able to use these.
	imports := goList(t, "-f", `{{join .Imports "\n"}}`, "./internal/fleet/...")
	h.Equal(t, "what the fleet must not import", nil, regexp.MustCompile(".*(cobra|pflag|internal/cli).*").FindAllString(imports, -1))
}

func TestCommandsOnlyWire(t *testing.T) {
	t.Parallel()
	for files := range strings.Lines(goList(t, "-f", "{{.Name}} {{.GoFiles}}", "./cmd/...")) {
		h.Equal(t, "the files of a command", "main [main.go]\n", files)
	}
	for path := range strings.Lines(goList(t, "./...")) {
		if strings.Contains(strings.TrimPrefix(path, module+"internal"), "/internal") {
			t.Errorf("%s is in a second internal folder", path)
		}
	}
}

// Another module could not name such a type, and so could not use what has it.
func TestNoExportedNameHasAnInternalType(t *testing.T) {
	t.Parallel()
	for file := range strings.FieldsSeq(goList(t, "-f", "{{range .GoFiles}}{{$.Dir}}/{{.}} {{end}}", "./api", "./pkg/...")) {
		parsed, err := parser.ParseFile(token.NewFileSet(), file, nil, 0)
		h.Must(t, err)
		internal := map[string]bool{}
		for _, imported := range parsed.Imports {
			name := strings.Trim(imported.Path.Value, `"`)
			internal[path.Base(name)] = strings.HasPrefix(name, module+"internal/")
		}
		ast.FileExports(parsed)
		var inspect func(ast.Node) bool
		inspect = func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.BlockStmt:
				return false
			case *ast.ValueSpec:
				// A constant may take its value from an internal one.
				if node.Type != nil {
					ast.Inspect(node.Type, inspect)
				}
				return false
			case *ast.SelectorExpr:
				if name := types.ExprString(node.X); internal[name] {
					t.Errorf("%s exports %s.%s", file, name, node.Sel)
				}
			}
			return true
		}
		ast.Inspect(parsed, inspect)
	}
}

// "go test -run" passes if its pattern matches nothing, so a renamed test would drop out of CI unnoticed.
func TestTheQuickLabTestsExist(t *testing.T) {
	t.Parallel()
	var sources strings.Builder
	for _, name := range fileNames(checkout.Path("test/e2e")) {
		sources.WriteString(readFile(checkout.Path("test/e2e", name)))
	}
	makefile, err := os.ReadFile(checkout.Path("Makefile"))
	h.Must(t, err)
	for name := range strings.SplitSeq(regexp.MustCompile(`QUICK := (.*)`).FindStringSubmatch(string(makefile))[1], "|") {
		if !strings.Contains(sources.String(), "\nfunc "+name+"(") {
			t.Errorf("the Makefile names %s, which test/e2e lacks", name)
		}
	}
}
