package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/yaml"
)

var formats = []string{"wide", "json", "yaml"}

func (o *common) addOutputFlag(command *cobra.Command) {
	command.Flags().StringVarP(&o.output, "output", "o", "", "Output format: "+strings.Join(formats, ", "))
	completeFlag(command, "output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
}

// Validate checks the output format.
func (o *common) Validate() error {
	if o.output != "" && !slices.Contains(formats, o.output) {
		return fmt.Errorf("-o: unknown format %q; use %s", o.output, strings.Join(formats, ", "))
	}
	return nil
}

func (o *common) forPrograms() bool { return o.output == "json" || o.output == "yaml" }

// printObject prints a result as JSON or YAML.
func printObject[T any](o *common, object T) error {
	text, err := json.MarshalIndent(object, "", "    ")
	text = append(text, '\n')
	if err == nil && o.output == "yaml" {
		// The converter refuses raw control characters.
		text, err = yaml.JSONToYAML([]byte(escape(string(text), "\n")))
	}
	if err == nil {
		_, err = o.Out.Write(text)
	}
	return err
}

// printTable aligns rows as kubectl does. The first is the header.
func (o *common) printTable(rows [][]string) error {
	table := printers.GetNewTabWriter(o.Out)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = escape(cmp.Or(cell, "<none>"), "")
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}

func (o *common) warn(format string, args ...any) {
	fmt.Fprintln(o.ErrOut, "Warning: "+escape(fmt.Sprintf(format, args...), ""))
}

// warnOfPermissions names those that the user has lacked, once.
func (o *common) warnOfPermissions() {
	if !o.warned {
		for _, permission := range o.client.Lacking() {
			o.warn("you may not %q, so %s.", permission.Name, permission.Effect)
		}
	}
	o.warned = true
}

// escape spells out the characters that could steer a terminal, but for those in keep. Tenants write much of what the
// commands print. The spelling is that of JSON, so a string in JSON keeps its value.
func escape(text, keep string) string {
	var escaped strings.Builder
	for _, c := range text {
		if unicode.In(c, unicode.Cc, unicode.Bidi_Control) && !strings.ContainsRune(keep, c) {
			fmt.Fprintf(&escaped, `\u%04x`, c)
		} else {
			escaped.WriteRune(c)
		}
	}
	return escaped.String()
}

// escapingWriter escapes all but line ends and tabs. Each write must end with a whole character.
type escapingWriter struct{ out io.Writer }

func (w escapingWriter) Write(text []byte) (int, error) {
	_, err := io.WriteString(w.out, escape(string(text), "\n\t"))
	return len(text), err
}
