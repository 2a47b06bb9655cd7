package api

// DriverName is also the attribute domain, the CDI vendor and the API group.
const DriverName = "shared.dra.rdma"

// UnhealthyTaint is the key of the NoSchedule taint on a device whose ports fail requireActive or minActiveHCAs.
const UnhealthyTaint = DriverName + "/unhealthy"

// Cordon is the annotation of a Node that takes HCAs out of service: their RDMA names, netdevs or PCI addresses,
// with commas between them. It is also the key of the NoSchedule taint on such an HCA of a perHCA pool.
const Cordon = DriverName + "/cordon"

// CordonNotes is the annotation of a Node in which "kubectl rdma cordon" stores why and when, as JSON.
const CordonNotes = DriverName + "/cordon-notes"

// CheckImage is the annotation of the chart's ConfigMap that has the default image of "kubectl rdma check".
const CheckImage = DriverName + "/check-image"

// FabricReady is the type of the Node's condition that has the result of the scheduled check.
const FabricReady = "RDMAFabricReady"

// CapacityShares is the capacity of a device in the capacity layout.
const CapacityShares = "shares"

// The attributes that every device has. A string is empty where the HCAs behind the device disagree.
const (
	AttributeResourcePrefix = "resourcePrefix"
	AttributeResourceName   = "resourceName"
	AttributeRdmaHcaMax     = "rdmaHcaMax"
	AttributeHCACount       = "hcaCount"
	AttributeVendorID       = "vendorID"
	AttributeDeviceID       = "deviceID"
	AttributeKernelDriver   = "kernelDriver"
	AttributeLinkLayer      = "linkLayer"
	AttributeRdmaDevice     = "rdmaDevice"
	AttributeIfName         = "ifName"
)

// The apiVersion and kind of an RDMAConfig.
const (
	RDMAConfigAPIVersion = DriverName + "/v1alpha1"
	RDMAConfigKind       = "RDMAConfig"
)

// RDMAConfig is the opaque parameter of a DeviceClass or ResourceClaim.
type RDMAConfig struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Access narrows the pool's access. It cannot widen it.
	Access *Access `json:"access,omitempty"`
}
