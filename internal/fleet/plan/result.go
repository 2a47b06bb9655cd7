package plan

import (
	"slices"
	"strings"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
)

// Plan is what an upgrade would do. Its JSON is a stable format.
type Plan struct {
	OldMode string `json:"oldMode"`
	Mode    string `json:"mode"`
	// Errors say why Helm or the driver would refuse the values.
	Errors   []string        `json:"errors"`
	Changes  []ChangeOnNodes `json:"changes"`
	Stranded []Stranded      `json:"stranded"`
	// Unknown are the nodes that could not be asked, and Unchanged those that would keep their pools as they are.
	Unknown   []Unknown `json:"unknown"`
	Unchanged []string  `json:"unchanged"`
}

// ChangeOnNodes is a change, and all nodes that it would happen on.
type ChangeOnNodes struct {
	Change
	Nodes []string `json:"nodes"`
}

// Stranded is a running pod that could not restart.
type Stranded struct {
	Namespace string `json:"namespace"`
	Pod       string `json:"pod"`
	Node      string `json:"node"`
	Pool      string `json:"pool"`
	Cause     string `json:"cause"`
}

// Unknown is some nodes that could not be asked, for one cause.
type Unknown struct {
	Cause string   `json:"cause"`
	Nodes []string `json:"nodes"`
}

func (p *Plan) addUnknown(node, cause string) {
	i := slices.IndexFunc(p.Unknown, func(u Unknown) bool { return u.Cause == cause })
	if i < 0 {
		i = len(p.Unknown)
		p.Unknown = append(p.Unknown, Unknown{Cause: cause})
	}
	p.Unknown[i].Nodes = append(p.Unknown[i].Nodes, node)
}

// addRefusal takes the driver's error, which has one mistake on a line.
func (p *Plan) addRefusal(refusal string) {
	for line := range strings.SplitSeq(refusal, "\n") {
		if message := "the driver would refuse the config: " + line; !slices.Contains(p.Errors, message) {
			p.Errors = append(p.Errors, message)
		}
	}
}

func (p *Plan) addOutlook(node string, o *outlook) {
	changes := o.changes()
	for _, change := range changes {
		p.addChange(node, change)
	}
	if o.unforeseen != nil {
		p.addUnknown(node, o.unforeseen.Error())
	} else if !slices.ContainsFunc(changes, func(c Change) bool { return c.Kind != warning }) {
		p.Unchanged = append(p.Unchanged, node)
	}
}

func (p *Plan) addChange(node string, change Change) {
	i := slices.IndexFunc(p.Changes, func(c ChangeOnNodes) bool { return c.Change == change })
	if i < 0 {
		i = len(p.Changes)
		p.Changes = append(p.Changes, ChangeOnNodes{Change: change})
	}
	if !slices.Contains(p.Changes[i].Nodes, node) {
		p.Changes[i].Nodes = append(p.Changes[i].Nodes, node)
	}
}

// addHolder takes the cause for which a holder could not restart, which is "" if it could.
func (p *Plan) addHolder(holder cluster.Holder, cause string, allowedNamespaces map[string][]string) {
	stranded := Stranded{holder.Namespace, holder.Pod, holder.Node, holder.Pool, cause}
	// Holders are sorted, so a pod's claims of one pool follow each other.
	if cause != "" && (len(p.Stranded) == 0 || p.Stranded[len(p.Stranded)-1] != stranded) {
		p.Stranded = append(p.Stranded, stranded)
	}
	if allowed, isClosed := allowedNamespaces[holder.Pool]; isClosed && !slices.Contains(allowed, holder.Namespace) {
		p.addChange(holder.Node, Change{holder.Pool, warning, "allowedNamespaces lacks " + holder.Namespace + ": its pods stay, and new ones are refused"})
	}
}
