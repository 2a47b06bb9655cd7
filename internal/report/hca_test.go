package report

import "testing"

func TestWhichKeysMakeALimitedMember(t *testing.T) {
	for key, want := range map[string]bool{"0xffff": false, "0x8001": false, "0x7fff": true, "0x8000": true, "0x0000": true, "": false} {
		if got := (Port{DefaultPKey: key}).IsLimitedMember(); got != want {
			t.Errorf("%q gives %t", key, got)
		}
	}
}
