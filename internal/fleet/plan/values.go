package plan

import (
	"bytes"
	"errors"
	"io"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/strvals"
)

// maxFileBytes is also the most that the driver takes as its config.
const maxFileBytes = 1 << 20

// Values are what a user gives Helm. The zero value has none. Helm takes files first, and then JSON, plain settings,
// strings and the content of files. So for the same result, call the methods in that order.
type Values struct{ merged common.Values }

// ReadFile reads a file of values, or one whose text is to be a value. It stops just past the size limit.
func ReadFile(file io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(text) > maxFileBytes {
		return nil, errors.New("the file is larger than the limit of 1 MiB")
	}
	return text, err
}

// AddFile lays a values file over the values so far.
func (v *Values) AddFile(text []byte) error {
	added, err := loader.LoadValues(bytes.NewReader(text))
	if err != nil {
		return err
	}
	// Helm would pass over these keys, and install the chart's default pool.
	if added["configList"] != nil || added["kind"] != nil {
		return errors.New("this is no values file of the chart; put the pools below the key config")
	}
	v.merged = loader.MergeMaps(v.merged, added)
	return nil
}

// SetJSON takes KEY=JSON, or a whole JSON object.
func (v *Values) SetJSON(setting string) error {
	if strings.HasPrefix(strings.TrimSpace(setting), "{") {
		return v.AddFile([]byte(setting))
	}
	return strvals.ParseJSON(setting, v.target())
}

// Set takes KEY=VALUE pairs, with commas between them.
func (v *Values) Set(setting string) error { return strvals.ParseInto(setting, v.target()) }

// SetString is Set for values that are strings, whatever they look like.
func (v *Values) SetString(setting string) error { return strvals.ParseIntoString(setting, v.target()) }

// SetFile takes KEY=PATH pairs, and makes what read returns for each path the value.
func (v *Values) SetFile(setting string, read func(path string) ([]byte, error)) error {
	// The library gives this function its signature.
	return strvals.ParseIntoFile(setting, v.target(), func(path []rune) (any, error) {
		text, err := read(string(path))
		return string(text), err
	})
}

func (v *Values) target() common.Values {
	if v.merged == nil {
		v.merged = common.Values{}
	}
	return v.merged
}
