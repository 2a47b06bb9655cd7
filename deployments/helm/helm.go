// Package helm holds the chart, for the programs that must know what it does.
package helm

import "embed"

// ChartDir is the folder of the chart in Files.
const ChartDir = "rdma-shared-driver"

// Files has the whole chart.
//
//go:embed all:rdma-shared-driver
var Files embed.FS

// DefaultValues is the chart's values.yaml. A program that needs only this does not link the rest.
//
//go:embed rdma-shared-driver/values.yaml
var DefaultValues []byte
