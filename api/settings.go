package api

import (
	"fmt"
	"reflect"
	"strings"
)

// Settings are the keys of a pool that say how it is handed out. A field here needs no further code to be in the
// report, in the text of inspect, and in what "kubectl rdma plan" compares. Its JSON name is its key in the config.
type Settings struct {
	Access    Access    `json:"access"`
	Memlock   Memlock   `json:"memlock"`
	PodLimits PodLimits `json:"podLimits,omitzero"`
	// SharesMax is the most shares that one request of a claim may ask for. 0 sets no cap.
	SharesMax int `json:"sharesMax,omitempty"`
	// MinRate is in Gb/s. A slower port counts as not ACTIVE. 0 sets no bound.
	MinRate int `json:"minRate,omitempty"`
	// MaxFlaps is how often a port may have gone down within an hour, and still count as ACTIVE. nil sets no bound.
	MaxFlaps *int `json:"maxFlaps,omitempty"`
	PerHCA   bool `json:"perHCA,omitempty"`
	// DSCP is the class that jobs are to send in. nil leaves that to them.
	DSCP          *int          `json:"dscp,omitempty"`
	RequireActive RequireActive `json:"requireActive,omitempty"`
	// MinActiveHCAs is how many members must have an ACTIVE port for the pool to be healthy.
	MinActiveHCAs       int `json:"minActiveHCAs,omitempty"`
	MaxSharesPerRequest int `json:"maxSharesPerRequest,omitempty"`
}

// DefaultSettings are those of a pool that has none of these keys. The default access depends on the front end.
var DefaultSettings = Settings{RequireActive: RequireAny, MaxSharesPerRequest: 1}

// SettingChange is a key that has two different values, as text for people.
type SettingChange struct{ Key, From, To string }

// ChangesTo returns each key that has another value in next.
func (s Settings) ChangesTo(next Settings) (changes []SettingChange) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Settings]()) {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		from := textOf(reflect.ValueOf(s).FieldByIndex(field.Index))
		to := textOf(reflect.ValueOf(next).FieldByIndex(field.Index))
		if from != to {
			changes = append(changes, SettingChange{key, from, to})
		}
	}
	return changes
}

func textOf(value reflect.Value) string {
	if value.Kind() == reflect.Pointer && value.IsNil() {
		return "none"
	}
	return fmt.Sprint(reflect.Indirect(value))
}
