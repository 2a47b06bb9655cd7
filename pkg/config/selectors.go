package config

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/problem"
)

var functionTypes = []string{"pf", "vf", "sf", "virtual"}

var (
	hexID = regexp.MustCompile(`^[0-9a-f]{1,4}$`)
	// What "ip link" prints: "4: eth0.7@eth0: <BROADCAST,UP> mtu 1500", or a part of it.
	ipLinkLine = regexp.MustCompile(`^(?:\d+:\s+)?([^@:\s]+)(?:@[^:\s]+)?(?::(?:\s+<.*)?)?$`)
)

func (r *reader) selectors(pool, selectors, devices field) api.Selectors {
	var lists map[string]field
	if selectors.present() {
		var unknown []field
		lists, unknown = r.mapping(selectors, selectorNames)
		if lists == nil {
			return nil
		}
		warned := len(r.warnings)
		for _, key := range unknown {
			r.unknownKey(key, selectorNames, widens)
		}
		// With no list left the pool is refused below. These warnings say why, and an error carries none.
		if !anyItems(lists) && len(devices.items()) == 0 {
			for _, w := range r.warnings[warned:] {
				r.errs = append(r.errs, fmt.Errorf("%s", w))
			}
		}
	}
	hasDevices := len(devices.items()) > 0
	switch {
	case hasDevices && anyItems(lists):
		r.fail(devices, "a pool cannot have both devices and selectors", "move the names to selectors.ifNames")
	case hasDevices:
		lists = map[string]field{string(api.IfNames): devices}
	case !anyItems(lists) && (selectors.Node != nil || devices.Node != nil):
		r.fail(pool, "devices and selectors are empty", "fill in a list, or remove both keys to take every HCA")
	}

	return r.selectorValues(lists, false)
}

// selectorValues reads the list of each selector. It is strict about our own selectors, and about all if allStrict is set.
func (r *reader) selectorValues(lists map[string]field, allStrict bool) api.Selectors {
	result := api.Selectors{}
	for _, s := range selectorKeys {
		strict := allStrict || slices.Contains(ownNames, string(s.name))
		for _, item := range lists[string(s.name)].items() {
			result[s.name] = append(result[s.name], r.selectorValue(s, item, strict))
		}
	}
	return result
}

// exclude is strict about every key and value, since to ignore one would leave an HCA in that was meant to be out.
func (r *reader) exclude(f field) api.Selectors {
	if f.Node == nil {
		return nil
	}
	lists, unknown := r.mapping(f, selectorNames)
	for _, key := range unknown {
		r.fail(key, "the key "+key.describe()+" is unknown here", "use one of "+strings.Join(selectorNames, ", "))
	}
	if !anyItems(lists) {
		return nil
	}
	return r.selectorValues(lists, true)
}

func anyItems(lists map[string]field) bool {
	for _, list := range lists {
		if len(list.items()) > 0 {
			return true
		}
	}
	return false
}

// selectorValue keeps a value that cannot match, since dropping it could empty the list and so widen the
// pool. Unless it is strict it only warns of one, since the original plugin would have started.
func (r *reader) selectorValue(s selectorKey, item field, strict bool) string {
	typed := r.text(item)
	if len(typed) > maxValueBytes {
		r.fail(item, fmt.Sprintf("%s is longer than the limit of %d bytes", item.describe(), maxValueBytes), "write "+s.want)
		return ""
	}
	value, ok := s.canonical(typed)
	switch {
	case ok:
		return value
	case strict:
		r.fail(item, item.describe()+" is not allowed", "write "+s.want)
	default:
		r.warn(problem.ConfigWarning, item, item.describe()+" matches no HCA", "write "+s.want)
	}
	return typed
}

func pciID(typed string) (string, bool) {
	digits := strings.TrimPrefix(strings.ToLower(typed), "0x")
	return fmt.Sprintf("%04s", digits), hexID.MatchString(digits)
}

// lastElement cuts a pasted sysfs path down to the name at its end.
func lastElement(typed string) (string, bool) {
	name := path.Base(typed)
	return name, typed != "" && !strings.ContainsAny(name, ", \t\n\"“”")
}

func driverName(typed string) (string, bool) { return lastElement(strings.ToLower(typed)) }

func glob(typed string) (string, bool) {
	name, ok := lastElement(typed)
	name = strings.ReplaceAll(name, "[!", "[^") // The shell's negation, as path.Match spells it.
	_, err := path.Match(name, "")
	return name, ok && err == nil
}

func netdevName(typed string) (string, bool) {
	if match := ipLinkLine.FindStringSubmatch(typed); match != nil {
		typed = match[1]
	}
	return glob(typed)
}

func linkType(typed string) (string, bool) {
	typed = strings.ToLower(typed)
	if rest, ok := strings.CutPrefix(typed, "link/"); ok { // "ip link" prints the address after it.
		typed, _, _ = strings.Cut(rest, " ")
	}
	switch typed {
	case "ether", "eth", "ethernet", "roce", "1": // The numbers are those in a netdev's "type" file.
		return "ether", true
	case "infiniband", "ib", "ipoib", "32":
		return "infiniband", true
	}
	return "", false
}

func functionType(typed string) (string, bool) {
	typed = strings.ToLower(typed)
	return typed, slices.Contains(functionTypes, typed)
}
