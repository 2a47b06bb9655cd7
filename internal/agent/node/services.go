package node

import (
	"context"
	"encoding/json"
	"net/netip"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Services is what is known of the ranges of the cluster's Services.
type Services struct {
	// Ranges is empty for a cluster before 1.33, which does not tell them.
	Ranges []netip.Prefix
	// Failure says why they have never been read, or is "".
	Failure string
}

// ReadServices lists the ServiceCIDRs once. It does not need Run.
func (s *Source) ReadServices(ctx context.Context) Services {
	ctx, cancel := context.WithTimeout(ctx, getTimeout)
	defer cancel()
	// The API group's own types would cost the legacy plugin more memory than it has to spare.
	var list struct {
		Items []struct {
			Spec struct{ CIDRs []netip.Prefix }
		}
	}
	request := s.Client.Get().AbsPath("/apis/networking.k8s.io/v1/servicecidrs").SetHeader("Accept", "application/json")
	text, err := request.MaxRetries(0).DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(text, &list)
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return Services{Failure: err.Error()}
	}
	var services Services
	for _, item := range list.Items {
		services.Ranges = append(services.Ranges, item.Spec.CIDRs...)
	}
	return services
}

// refreshServices keeps what it had after a failure: the last ranges, or the words of the first failure.
func (s *Source) refreshServices(ctx context.Context) {
	if read := s.ReadServices(ctx); read.Failure == "" || s.services == nil {
		s.services = &read
	}
}
