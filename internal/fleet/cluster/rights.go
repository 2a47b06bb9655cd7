package cluster

import (
	"context"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// MayNot returns those of some permissions that the user lacks in a namespace. Each is as "kubectl auth can-i" takes
// it, such as "create pods/exec" or "delete jobs.batch".
func (c *Client) MayNot(ctx context.Context, namespace string, permissions ...string) (lacking []string, err error) {
	for _, permission := range permissions {
		allowed, err := c.may(ctx, permission, namespace, "")
		if err != nil {
			return nil, err
		}
		if !allowed {
			lacking = append(lacking, permission)
		}
	}
	return lacking, nil
}

// MayNotExec says whether the API server is known to refuse the user an exec in a pod. It has to ask, since the error
// of an exec is only text.
func (c *Client) MayNotExec(ctx context.Context, namespace, pod string) bool {
	allowed, err := c.may(ctx, "create pods/exec", namespace, pod)
	return err == nil && !allowed
}

// may asks about the object of a name, or about all objects if the name is empty.
func (c *Client) may(ctx context.Context, permission, namespace, name string) (bool, error) {
	wanted := &authorizationv1.ResourceAttributes{Namespace: namespace, Name: name}
	wanted.Verb, wanted.Resource, _ = strings.Cut(permission, " ")
	wanted.Resource, wanted.Subresource, _ = strings.Cut(wanted.Resource, "/")
	wanted.Resource, wanted.Group, _ = strings.Cut(wanted.Resource, ".")
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: wanted}}
	var answer *authorizationv1.SelfSubjectAccessReview
	err := Retry(ctx, func() (err error) {
		answer, err = c.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		return err
	})
	if err != nil {
		return false, fmt.Errorf("ask whether you may %s: %w", permission, err)
	}
	return answer.Status.Allowed, nil
}

// MayAskDriver reports whether the user may ask a node's driver for its report, or could if one ran there.
func (c *Client) MayAskDriver(ctx context.Context, node string) bool {
	drivers, allowed, _ := c.Drivers(ctx, node) // After an error, allowed is false.
	return allowed && (len(drivers) == 0 || !c.MayNotExec(ctx, drivers[0].Namespace, drivers[0].Name))
}
