package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

// risk is what it could do to ignore an unknown key, judged by its place alone.
type risk int

const (
	harmless risk = iota
	// widens is for a key among the selectors.
	widens
	// takesAll is for a key that may be all that a pool has of selectors.
	takesAll
)

// narrowingNames are the keys without which a pool gives more. A near miss of one cannot be an error, since the
// original plugin, or an earlier version, starts with it.
var narrowingNames = slices.Concat(selectorNames, []string{selectorsKey, devicesKey, excludeKey, nodeSelectorKey, memlockKey, podLimitsKey, sharesMaxKey})

// unknownKey reports a key that is not among known. It is an error where the pool would take all HCAs, or where the
// key looks like one of ours. It is a loud warning where a pool may give more than was meant.
func (r *reader) unknownKey(key field, known []string, byPlace risk) {
	if len(r.errs) >= maxFindings {
		return
	}
	own, nearOwn := nearMiss(key.Value, ownNames)
	_, narrows := nearMiss(key.Value, narrowingNames)
	message := "the key " + key.describe() + " is unknown here"
	switch {
	case nearOwn:
		r.fail(key, message, suggest(own, known))
	case byPlace == takesAll:
		r.fail(key, message+", and without selectors a pool takes every HCA", advise(key.Value, known))
	case len(r.warnings) >= maxFindings:
	case byPlace == widens || narrows:
		r.warn(problem.KeyIgnored, key, message+", and is ignored, so a pool may give more than was meant", advise(key.Value, known))
	default:
		r.warn(problem.ConfigWarning, key, message+", and is ignored", advise(key.Value, known))
	}
}

func advise(typed string, known []string) string {
	for _, key := range slices.Concat(topNames, poolNames, selectorNames) {
		if strings.EqualFold(key, typed) {
			return suggest(key, known) + fmt.Sprintf(", or use %q", wording.Nearest(typed, known))
		}
	}
	return suggest(wording.Nearest(typed, known), known)
}

func suggest(key string, known []string) string {
	switch {
	case slices.Contains(known, key):
		return fmt.Sprintf("did you mean %q?", key)
	case slices.Contains(topNames, key):
		return fmt.Sprintf("put %q beside configList", key)
	case slices.Contains(poolNames, key):
		return fmt.Sprintf("put %q beside a pool's resourceName", key)
	default:
		return fmt.Sprintf("put %q under a pool's selectors", key)
	}
}

// nearMiss returns the key that typed is a slip of, or a shortening or lengthening of.
func nearMiss(typed string, keys []string) (string, bool) {
	folded := wording.Fold(typed)
	for _, key := range keys {
		want := wording.Fold(key)
		if strings.HasPrefix(folded, want) || len(folded) >= 5 && strings.HasPrefix(want, folded) || wording.Close(folded, want) {
			return key, true
		}
	}
	return "", false
}
