package api

import (
	"slices"
	"strconv"
	"strings"
)

// Memlock is the limit on locked memory of a container with a share: one of the two constants, or a number of bytes.
type Memlock int64

// The values of memlock that are no quantity.
const (
	MemlockUnlimited Memlock = 0
	MemlockInherit   Memlock = -1
)

var memlockUnits = []string{"Ki", "Mi", "Gi", "Ti"}

// String returns the value as a config would have it.
func (m Memlock) String() string {
	switch m {
	case MemlockUnlimited:
		return "unlimited"
	case MemlockInherit:
		return "inherit"
	}
	unit := ""
	for _, larger := range memlockUnits {
		if m%1024 != 0 {
			break
		}
		m /= 1024
		unit = larger
	}
	return strconv.FormatInt(int64(m), 10) + unit
}

// MarshalText is String.
func (m Memlock) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText reads what String has written. A config may have more forms.
func (m *Memlock) UnmarshalText(text []byte) error {
	for _, word := range []Memlock{MemlockUnlimited, MemlockInherit} {
		if string(text) == word.String() {
			*m = word
			return nil
		}
	}
	digits := strings.TrimRight(string(text), "KMGTi")
	power := slices.Index(memlockUnits, string(text[len(digits):])) + 1
	number, err := strconv.ParseInt(digits, 10, 64)
	*m = Memlock(number << (10 * power))
	return err
}
