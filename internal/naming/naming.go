// Package naming derives names that Kubernetes and CDI accept from any text.
// Claims and the kubelet's checkpoints store these names, so the results must never change.
package naming

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// Label returns text in lower case, with a dash for all but letters and digits, cut so that a Hash fits
// after it in a DNS label.
func Label(text string) string {
	label := strings.Map(func(c rune) rune {
		if c >= 'a' && c <= 'z' || c >= '0' && c <= '9' {
			return c
		}
		return '-'
	}, strings.ToLower(text))
	return strings.Trim(label[:min(len(label), 54)], "-")
}

// Hash returns eight hex digits that stand for text.
func Hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:4])
}

// Unique returns a DNS label that looks like readable, and differs for each identity.
func Unique(readable, identity string) string {
	return strings.TrimPrefix(Label(readable)+"-"+Hash(identity), "-")
}
