package config

// These top-level keys of the chart's values serve kubectl rdma and an admission policy. The driver reads neither.
func init() { chartValues = append(chartValues, "allowedNamespaces", "check") }
