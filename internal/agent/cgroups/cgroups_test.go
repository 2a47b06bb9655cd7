package cgroups

import "testing"

func TestThePodsOwnCgroup(t *testing.T) {
	const inSlices = "/cg/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod12_34.slice"
	for parent, want := range map[string]Pod{
		"/kubepods/burstable/pod12-34":      "/cg/kubepods/burstable/pod12-34",
		inSlices[len("/cg"):]:               inSlices,
		"kubepods-burstable-pod12_34.slice": inSlices,
		"kubepods-pod12_34.slice":           "/cg/kubepods.slice/kubepods-pod12_34.slice",
		"/../../pod12-34":                   "/cg/pod12-34",
		"/kubepods/burstable":               "",
		"/kubepods/pod56-78":                "",
		"":                                  "",
	} {
		got, err := Root("/cg").Pod("12-34", parent)
		if got != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v; want %q", parent, got, err, want)
		}
	}
}
