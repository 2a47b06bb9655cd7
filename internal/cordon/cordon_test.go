package cordon

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

const stored = `[{"hca":"0000:3b:00.0","name":"mlx5_0","reason":"a \"bad\" cable, again","since":"2026-03-01T10:00:00Z"}]`

var noted = Entry{HCA: "0000:3b:00.0", Name: "mlx5_0", Reason: `a "bad" cable, again`, Since: time.Date(2026, 3, 1, 10, 0, 0, 0, time.UTC)}

func TestParse(t *testing.T) {
	for name, test := range map[string]struct {
		names, notes string
		want         []Entry
	}{
		"no notes":                {" ib0, mlx5_1", "", []Entry{{HCA: "ib0"}, {HCA: "mlx5_1"}}},
		"a name added by hand":    {"0000:3b:00.0,ib1", stored, []Entry{noted, {HCA: "ib1"}}},
		"a name removed by hand":  {"", stored, nil},
		"a name that a note has":  {"mlx5_0", stored, []Entry{{HCA: "mlx5_0"}}},
		"notes that are no JSON":  {"ib0", "[{", []Entry{{HCA: "ib0"}}},
		"a note with a bad field": {"ib0", `[{"hca": "ib0", "name": "x", "since": 7}]`, []Entry{{HCA: "ib0"}}},
	} {
		if diff := cmp.Diff(test.want, Parse(test.names, test.notes)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestFormat(t *testing.T) {
	names, notes, err := Format([]Entry{{HCA: "ib1"}, noted})
	if names != "ib1,0000:3b:00.0" || notes != stored || err != nil {
		t.Errorf("got %q, %q, %v", names, notes, err)
	}
	if names, notes, err = Format(nil); names+notes != "" || err != nil {
		t.Errorf("no entries give %q, %q, %v", names, notes, err)
	}
}
