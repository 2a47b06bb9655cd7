// Package claims counts the shares that the claims of a node's pods hold.
package claims

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/workqueue"

	"github.com/rdma-shared/rdma-shared-driver/internal/agent/apiclient"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/podresources"
	"github.com/rdma-shared/rdma-shared-driver/internal/agent/usage"
	"github.com/rdma-shared/rdma-shared-driver/internal/allocation"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

const (
	// claimsTimeout leaves a scrape time to answer with its other metrics while the API server hangs.
	claimsTimeout = 4 * time.Second
	claimsAtOnce  = 16
)

// Counter counts the shares in claims. The kubelet tells their devices, but only the claim says how many shares
// of a device it has. It is safe for concurrent use.
type Counter struct {
	Client kubernetes.Interface

	mu sync.Mutex
	// known has the shares of each device in the claims that pods held at the last scrape. An allocation never changes,
	// and its share ID is new each time, so a claim is read only once.
	known map[podresources.Claimed]int
}

// Count is a usage.Counter.
func (c *Counter) Count(ctx context.Context, pods []*podresources.Pod, pools []pool.Pool) map[podresources.Name][]usage.Holding {
	names := map[string]string{}
	for i := range pools {
		names[pools[i].ID()] = pools[i].Name()
	}
	shares := c.sharesOf(ctx, pods)
	holdings := map[podresources.Name][]usage.Holding{}
	for _, pod := range pods {
		for _, device := range pod.Claimed {
			if names[device.PoolID] == "" {
				continue
			}
			// A claim may have several devices of a pool, so each device is a holding of its own.
			of := podresources.Name{Namespace: device.Claim.Namespace, Name: device.Claim.Name + "/" + device.Device + "/" + device.ShareID}
			holding := usage.Holding{Pool: names[device.PoolID], Of: of}
			if n, known := shares[device]; known {
				holding.Shares = &n
			}
			holdings[pod.Name] = append(holdings[pod.Name], holding)
		}
	}
	return holdings
}

// sharesOf leaves out the devices whose claims cannot be read.
func (c *Counter) sharesOf(ctx context.Context, pods []*podresources.Pod) map[podresources.Claimed]int {
	ctx, cancel := context.WithTimeout(apiclient.Optional(ctx), claimsTimeout)
	defer cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	shares := map[podresources.Claimed]int{}
	unread := map[podresources.Name][]podresources.Claimed{}
	for _, pod := range pods {
		for _, device := range pod.Claimed {
			n, known := c.known[device]
			switch {
			case strings.HasPrefix(device.Device, allocation.SlotPrefix):
				shares[device] = 1
			case known && device.ShareID != "":
				shares[device] = n
			case !slices.Contains(unread[device.Claim], device):
				unread[device.Claim] = append(unread[device.Claim], device)
			}
		}
	}
	maps.Copy(shares, c.read(ctx, unread))
	c.known = shares
	return shares
}

func (c *Counter) read(ctx context.Context, claims map[podresources.Name][]podresources.Claimed) map[podresources.Claimed]int {
	names := slices.Collect(maps.Keys(claims))
	allocated := make([][]allocation.Share, len(names))
	workqueue.ParallelizeUntil(ctx, claimsAtOnce, len(names), func(i int) {
		claim, err := c.Client.ResourceV1().ResourceClaims(names[i].Namespace).Get(ctx, names[i].Name, metav1.GetOptions{})
		if err == nil {
			allocated[i] = allocation.Of(claim)
		}
	})
	shares := map[podresources.Claimed]int{}
	for i, name := range names {
		for _, device := range claims[name] {
			for _, share := range allocated[i] {
				if share.PoolID == device.PoolID && share.Device == device.Device && (device.ShareID == "" || device.ShareID == share.ID) {
					shares[device] += share.Count
				}
			}
		}
	}
	return shares
}
