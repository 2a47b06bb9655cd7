package report

import (
	"encoding/json"
	"io"

	"github.com/rdma-shared/rdma-shared-driver/api"
)

// maxWantedBytes bounds the text that goes into repeating a selector's values for each HCA that it rejects.
const maxWantedBytes = 16 << 20

// WriteJSON writes the report for programs. Its lists are never null.
func (r *Report) WriteJSON(w io.Writer) error {
	out := *r
	out.Pools = listed(r.Pools)
	out.Problems = listed(r.Problems)
	repeat := r.wantedBytes() <= maxWantedBytes
	for i := range out.Pools {
		out.Pools[i].Rejected = listRejections(out.Pools[i].Rejected, repeat)
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(out)
}

// ParseJSON reads what WriteJSON has written, also that of another version.
func ParseJSON(text []byte) (*Report, error) {
	var r Report
	if err := json.Unmarshal(text, &r); err != nil {
		return nil, err
	}
	return &r, nil
}

// listed returns a copy that is not nil.
func listed[T any](items []T) []T { return append([]T{}, items...) }

// listRejections leaves the values of a selector in only its first rejection, unless repeat is set.
func listRejections(rejections []Rejection, repeat bool) []Rejection {
	rejections = listed(rejections)
	shown := map[api.Selector]bool{}
	for i := range rejections {
		rejection := &rejections[i]
		rejection.Actual = listed(rejection.Actual)
		if shown[rejection.Selector] && !repeat {
			rejection.Wanted = []string{}
		}
		shown[rejection.Selector] = true
	}
	return rejections
}

func (r *Report) wantedBytes() (total int) {
	// A value has a line of its own in the output, with this much indentation and punctuation.
	const perValue = 16
	for _, p := range r.Pools {
		for _, rejection := range p.Rejected {
			for _, value := range rejection.Wanted {
				total += len(value) + perValue
			}
		}
	}
	return total
}
