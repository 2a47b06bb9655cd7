package cluster

import (
	"context"
	"fmt"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ServiceRanges returns the ranges of the cluster's Services. A cluster before 1.33 tells none.
func (c *Client) ServiceRanges(ctx context.Context) (ranges []string, err error) {
	err = Each(ctx, c.NetworkingV1().ServiceCIDRs().List, metav1.ListOptions{}, func(cidr *networkingv1.ServiceCIDR) {
		ranges = append(ranges, cidr.Spec.CIDRs...)
	})
	if err := ifServed(err); err != nil {
		return nil, fmt.Errorf("list servicecidrs: %w", err)
	}
	return ranges, nil
}
