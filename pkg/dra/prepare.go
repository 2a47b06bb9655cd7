package dra

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/klog/v2"
	"sigs.k8s.io/json"

	"github.com/rdma-shared/rdma-shared-driver/api"
	"github.com/rdma-shared/rdma-shared-driver/pkg/cdi"
	"github.com/rdma-shared/rdma-shared-driver/pkg/diagnosis"
	"github.com/rdma-shared/rdma-shared-driver/pkg/host"
	"github.com/rdma-shared/rdma-shared-driver/pkg/pool"
)

// wholePoolDevice matches the devices of both layouts, whatever the pool's size is now: a claim outlives
// a change of either.
var wholePoolDevice = regexp.MustCompile(`^(?:` + sharedPrefix + `[0-7]|` + slotPrefix + `(?:0|[1-9]\d{0,4}))$`)

// PrepareResourceClaims checks each claim and names its CDI devices. It writes nothing. It ignores health,
// because after a reboot it runs again while InfiniBand is still coming up.
func (p plugin) PrepareResourceClaims(ctx context.Context, claims []*resourceapi.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	state := p.stateWithNode(ctx)
	results := make(map[types.UID]kubeletplugin.PrepareResult, len(claims))
	for _, claim := range claims {
		devices, err := prepare(state, p.NodeName, claim.Status.Allocation.Devices)
		if state.AwaitsNode {
			err = errors.New("the driver has not been able to read its Node, whose labels and cordon decide on the pools")
		}
		if err == nil {
			err = p.checkCDI(ctx, devices)
		}
		if err != nil {
			devices = nil
			// The kubelet's Event does not say which driver has failed, and "kubectl rdma why" goes by this name.
			err = fmt.Errorf("%w (from %s)", err, api.DriverName)
			klog.FromContext(ctx).Error(err, "Cannot prepare a claim", "claim", klog.KObj(claim))
		}
		results[claim.UID] = kubeletplugin.PrepareResult{Devices: devices, Err: err}
	}
	return results, nil
}

// stateWithNode gives the Node a moment to arrive. After an outage, a claim can be read before the Node is.
func (p plugin) stateWithNode(ctx context.Context) *pool.State {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	return p.view.Await(ctx, view.hasNode).state
}

// checkCDI fails unless the runtime will find the pools' nodes under the devices' names.
func (p plugin) checkCDI(ctx context.Context, devices []kubeletplugin.Device) error {
	for _, device := range devices {
		if err := p.cdi.Check(ctx, device.CDIDeviceIDs[0]); err != nil {
			return fmt.Errorf("request %q: %w", device.Requests[0], err)
		}
	}
	return nil
}

// UnprepareResourceClaims has nothing to undo.
func (plugin) UnprepareResourceClaims(_ context.Context, claims []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	results := make(map[types.UID]error, len(claims))
	for _, claim := range claims {
		results[claim.UID] = nil
	}
	return results, nil
}

func prepare(state *pool.State, node string, allocation resourceapi.DeviceAllocationResult) (devices []kubeletplugin.Device, err error) {
	for _, result := range allocation.Results {
		if result.Driver != api.DriverName {
			continue
		}
		p, hca, err := find(state, node, result)
		if err != nil {
			return nil, fmt.Errorf("request %q: %w; delete the pod and its claim to have them placed again, or ask an admin to run inspect on the node", result.Request, err)
		}
		access, err := narrowest(p.Access, allocation.Config, result.Request)
		if err != nil {
			return nil, fmt.Errorf("request %q: %w", result.Request, err)
		}
		devices = append(devices, kubeletplugin.Device{
			Requests: []string{result.Request}, PoolName: result.Pool, DeviceName: result.Device, ShareID: result.ShareID,
			CDIDeviceIDs: []string{cdi.DRA.Name(p, hca, access)},
		})
	}
	return devices, nil
}

// find returns the pool of an allocated device, and its HCA if it stands for just one.
func find(state *pool.State, node string, result resourceapi.DeviceRequestAllocationResult) (*pool.Pool, *host.HCA, error) {
	var known []string
	for i := range state.Pools {
		p := &state.Pools[i]
		if poolName(node, p) != result.Pool {
			known = append(known, p.Name())
			continue
		}
		if p.Empty != "" {
			return nil, nil, fmt.Errorf("pool %s is empty on node %s: %s", p.Name(), node, diagnosis.WhyEmpty(state.Host, p))
		}
		if wholePoolDevice.MatchString(result.Device) {
			return p, nil, nil
		}
		// A claim that holds a cordoned HCA is prepared again when the kubelet restarts, and its pod must go on.
		hcas := p.Matched()
		if i := slices.IndexFunc(hcas, func(h *host.HCA) bool { return h.ID == result.Device }); i >= 0 && p.PerHCA {
			if p.LacksParent(hcas[i]) {
				return nil, nil, fmt.Errorf("pool %s can make no interface on %s of node %s, which has no address within network's hosts", p.Name(), hcas[i].Name, node)
			}
			return p, hcas[i], nil
		}
		return nil, nil, fmt.Errorf("pool %s has no device %q on node %s", p.Name(), result.Device, node)
	}
	for _, skipped := range state.Skipped {
		known = append(known, fmt.Sprintf("and not %s, since %s", skipped.Name, diagnosis.WhySkipped(state, skipped)))
	}
	return nil, nil, fmt.Errorf("node %s has no pool %q, only [%s]", node, result.Pool, strings.Join(known, ", "))
}

// narrowest lowers access by each RDMAConfig of the class and the claim that applies to a request.
func narrowest(access api.Access, configs []resourceapi.DeviceAllocationConfiguration, request string) (api.Access, error) {
	for _, c := range configs {
		applies := len(c.Requests) == 0 || slices.Contains(c.Requests, request) || slices.Contains(c.Requests, resourceclaim.BaseRequestRef(request))
		if !applies || c.Opaque == nil || c.Opaque.Driver != api.DriverName {
			continue
		}
		config, err := decodeConfig(c.Opaque.Parameters.Raw)
		if err != nil {
			return "", fmt.Errorf("bad parameters in the %s: %w; write {apiVersion: %s, kind: %s, access: one of %v}",
				strings.ToLower(strings.TrimPrefix(string(c.Source), "From")), err, api.RDMAConfigAPIVersion, api.RDMAConfigKind, api.AccessLevels())
		}
		if config.Access != nil {
			access = access.Narrow(*config.Access)
		}
	}
	return access, nil
}

func decodeConfig(raw []byte) (api.RDMAConfig, error) {
	var config api.RDMAConfig
	unknownFields, err := json.UnmarshalStrict(raw, &config)
	switch {
	case err != nil:
		return config, err
	case len(unknownFields) > 0:
		return config, errors.Join(unknownFields...)
	case config.APIVersion != api.RDMAConfigAPIVersion || config.Kind != api.RDMAConfigKind:
		return config, fmt.Errorf("unknown apiVersion %q or kind %q", config.APIVersion, config.Kind)
	case config.Access != nil && !slices.Contains(api.AccessLevels(), *config.Access):
		return config, fmt.Errorf("unknown access %q", *config.Access)
	default:
		return config, nil
	}
}
