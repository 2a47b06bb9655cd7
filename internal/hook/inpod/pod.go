package inpod

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/rdma-shared/rdma-shared-driver/internal/hook"
	"github.com/rdma-shared/rdma-shared-driver/internal/netlist"
	"github.com/rdma-shared/rdma-shared-driver/internal/routing"
	"github.com/rdma-shared/rdma-shared-driver/pkg/hooktask"
)

// unfinished is the group of a link until it is complete, and spells "rdma". The kernel sets a group in the same step
// in which it makes the link, so a hook that is killed leaves no link that looks finished.
const unfinished = 0x72646d61

// pod is a pod's network namespace, which the calling thread has entered.
type pod struct {
	task                     hooktask.Task
	namespace, nodeNamespace netns.NsHandle
	// podLinks speaks to the pod's namespace, and node to the node's.
	podLinks, node *netlink.Handle
}

// railError says why a pod has no interface on a rail.
type railError struct {
	rail    hooktask.Rail
	failure hook.Failure
	detail  error
}

func (e *railError) Error() string {
	cause, remedy := e.failure.Explain()
	return fmt.Sprintf("no interface for %s on %s: %s (%v); %s", strings.Join(e.rail.HCAs, " and "), e.rail.Parent, cause, e.detail, remedy)
}

// connect gives a container's pod each of the rails that it lacks, and the container its view of them. If one fails,
// it gives none, so that a pod that waits holds no address.
func connect(c *container, task hooktask.Task) error {
	p, err := enter(c.Pid, task)
	if err != nil {
		return fmt.Errorf("enter the pod's network namespace: %w", err)
	}
	if p == nil {
		return nil
	}
	if err := p.discardUnfinished(); err != nil {
		return fmt.Errorf("remove a half-made interface: %w", err)
	}
	if err := p.serve(c); err != nil {
		return errors.Join(err, p.discardUnfinished())
	}
	return nil
}

// enter returns nil for a pod with hostNetwork. The thread stays in the namespace, and keeps it locked, until the process ends.
func enter(pid int, task hooktask.Task) (p *pod, err error) {
	// Files below /proc/sys/net belong to the namespace of the thread that opens them. With NVIDIA's OFED, so do GIDs.
	runtime.LockOSThread()
	p = &pod{task: task}
	if p.nodeNamespace, err = netns.Get(); err != nil {
		return nil, err
	}
	if p.namespace, err = netns.GetFromPid(pid); err != nil {
		return nil, err
	}
	if p.namespace.Equal(p.nodeNamespace) {
		return nil, nil
	}
	// The hooks of two containers of a pod can run at once.
	if err := unix.Flock(int(p.namespace), unix.LOCK_EX); err != nil {
		return nil, err
	}
	if p.node, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		return nil, err
	}
	if err := netns.Set(p.namespace); err != nil {
		return nil, err
	}
	p.podLinks, err = netlink.NewHandle(unix.NETLINK_ROUTE)
	return p, err
}

func (p *pod) discardUnfinished() error {
	links, err := netlist.RetryInterrupted(p.podLinks.LinkList)
	if err != nil {
		return err
	}
	for _, link := range links {
		if link.Attrs().Group != unfinished {
			continue
		}
		if err := p.removeRule(link); err != nil {
			return err
		}
		if err := p.podLinks.LinkDel(link); err != nil {
			return err
		}
	}
	return nil
}

func (p *pod) serve(c *container) error {
	all, err := p.interfaces()
	if err != nil {
		return err
	}
	missing := slices.DeleteFunc(slices.Clone(all), func(i *podInterface) bool { return i.link != nil })
	if err := p.add(missing); err != nil {
		return err
	}
	if p.task.NoGIDView {
		// The GIDs of an interface that was there matter only to the view.
		all = missing
	}
	// The kernel adds GIDs in the background, so it has worked on the first while the others were made.
	for _, i := range all {
		if err := i.awaitGIDs(); err != nil {
			return err
		}
	}
	if !p.task.NoGIDView {
		if err := mountViews(c, all); err != nil {
			return err
		}
	}
	for _, i := range missing {
		if err := p.podLinks.LinkSetGroup(i.link, 0); err != nil {
			return i.fail(hook.Unexpected, err)
		}
	}
	return nil
}

// interfaces has one for each rail. Its link is set if the pod has one on that parent: from an earlier container,
// another pool or CNI.
func (p *pod) interfaces() (all []*podInterface, err error) {
	links, err := netlist.RetryInterrupted(p.podLinks.LinkList)
	if err != nil {
		return nil, err
	}
	for _, rail := range p.task.Rails {
		i := &podInterface{pod: p, rail: rail}
		if !rail.Complete() {
			return nil, i.fail(hook.Unexpected, errors.New("the hook's arguments are incomplete"))
		}
		if i.parent, err = p.node.LinkByName(rail.Parent); err != nil {
			return nil, i.fail(hook.ParentGone, err)
		}
		if found := slices.IndexFunc(links, i.isOnParent); found >= 0 {
			i.link = links[found]
		}
		all = append(all, i)
	}
	return all, nil
}

// add does all but wait for the GIDs.
func (p *pod) add(missing []*podInterface) error {
	if len(missing) == 0 {
		return nil
	}
	ofNode, err := listAddresses(p.node, nil, routing.Family(missing[0].rail.Address.Addr()))
	if err != nil {
		return fmt.Errorf("list the node's addresses: %w", err)
	}
	ofCluster, err := p.clusterAddresses()
	if err != nil {
		return fmt.Errorf("list the pod's addresses: %w", err)
	}
	for _, i := range missing {
		if err := i.checkParent(ofNode); err != nil {
			return err
		}
		if err := i.planRoutes(ofCluster); err != nil {
			return err
		}
		if err := i.create(); err != nil {
			return err
		}
	}
	if err := p.takeAddresses(missing); err != nil {
		return err
	}
	for _, i := range missing {
		if err := i.addLinkLocal(); err != nil {
			return i.fail(hook.Unexpected, err)
		}
		if err := i.addRoutes(); err != nil {
			return i.fail(hook.Unexpected, err)
		}
	}
	return nil
}

// listAddresses lists those of all links if link is nil.
func listAddresses(namespace *netlink.Handle, link netlink.Link, family int) ([]netlink.Addr, error) {
	return netlist.RetryInterrupted(func() ([]netlink.Addr, error) { return namespace.AddrList(link, family) })
}
