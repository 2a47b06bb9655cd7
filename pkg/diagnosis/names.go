package diagnosis

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/internal/wording"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

// This file guesses what was meant by a name in a config that matches nothing. A name that differs from
// one of the host's in its numbers is another device, which this node may well lack, so no hint leads there.

// maxGuesses bounds the work on a long list, since each name is compared with every name of the host.
const maxGuesses = 64

var (
	withPort = regexp.MustCompile(`^(.+):\d+$`)
	number   = regexp.MustCompile(`\d+`)
	// lookalikes are letters that get typed for digits.
	lookalikes = strings.NewReplacer("o", "0", "l", "1")
)

// hints explains those of a pool's unmatched names under one key that look like a mistake.
func (n *node) hints(p *pool.Pool, key api.Selector) (hints []string) {
	guesses := 0
	for _, u := range p.Unmatched {
		if u.Selector != key || guesses == maxGuesses {
			continue
		}
		guesses++
		if hint := n.hint(u); hint != "" {
			hints = append(hints, hint)
		}
	}
	return hints
}

func (n *node) hint(u pool.Unmatched) string {
	key, excluding := strings.CutPrefix(string(u.Selector), pool.ExcludePrefix)
	selector := api.Selector(key)
	parent := "selectors"
	if excluding {
		parent = "exclude"
	}
	switch {
	case selector == api.PCIAddresses:
		return ""
	case strings.IndexAny(u.Name, "^!") == 0 && excluding:
		return fmt.Sprintf("%q has a negation, and exclude is one already: drop the %s", u.Name, u.Name[:1])
	case strings.IndexAny(u.Name, "^!") == 0:
		return fmt.Sprintf("%q is a negation, which selectors do not have: put %q in exclude.%s", u.Name, bare(u.Name[1:]), selector)
	case withPort.MatchString(u.Name) && selector == api.RdmaDevices:
		return fmt.Sprintf("%q has a port, and a pool takes whole HCAs: drop the port, and write %q", u.Name, bare(u.Name))
	case strings.HasPrefix(u.Name, "="):
		return fmt.Sprintf("%q starts with =, and a name is exact already: write %q", u.Name, bare(u.Name))
	case n.names.Has(api.RdmaDevices, bare(u.Name)):
		return fmt.Sprintf("%q is an RDMA device, not a netdev: put it in %s.rdmaDevices", bare(u.Name), parent)
	case n.names.Has(api.IfNames, u.Name):
		return fmt.Sprintf("%q is a netdev, not an RDMA device: put it in %s.ifNames", u.Name, parent)
	case n.isRepresentor(u.Name):
		return fmt.Sprintf("%q is a representor: name the netdev of the function that it stands for", u.Name)
	case n.isFamily(selector, u.Name):
		return fmt.Sprintf("%q is only the start of a name: write %q for all that start so", u.Name, u.Name+"*")
	default:
		return n.didYouMean(selector, u.Name)
	}
}

// bare removes what NCCL_IB_HCA and UCX_NET_DEVICES allow around a name: "=" for an exact match, and a port.
func bare(name string) string {
	return withPort.ReplaceAllString(strings.TrimPrefix(name, "="), "$1")
}

func (n *node) isRepresentor(name string) bool {
	return slices.ContainsFunc(n.Host.HCAs, func(hca host.HCA) bool {
		representors := pool.Names{api.IfNames: hca.NetdevNames(host.RoleRepresentor)}
		return representors.Has(api.IfNames, name)
	})
}

// isFamily reports whether name is one of the host's without its number, as mlx5 is of mlx5_0. NCCL takes that.
func (n *node) isFamily(selector api.Selector, name string) bool {
	return slices.ContainsFunc(n.names[selector], func(known string) bool {
		family := strings.TrimRight(known, "0123456789")
		return name == family || name+"_" == family
	})
}

func (n *node) didYouMean(selector api.Selector, name string) string {
	var like []string
	for _, known := range n.names[selector] {
		if isSlip(name, known) {
			like = append(like, known)
		}
	}
	if len(like) == 0 {
		return ""
	}
	return fmt.Sprintf("did you mean %q for %q?", wording.Nearest(name, like), name)
}

func isSlip(typed, known string) bool {
	a := wording.Fold(typed)
	b := wording.Fold(known)
	if lookalikes.Replace(a) == lookalikes.Replace(b) {
		return true
	}
	// Two slips turn any short name into any other, such as ib0 into em0.
	const shortName = 4
	return len(a) > shortName && wording.Close(a, b) && slices.Equal(number.FindAllString(typed, -1), number.FindAllString(known, -1))
}
