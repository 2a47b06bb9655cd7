package host

import (
	"strconv"
	"time"
)

const (
	// fullMember is the top bit of a partition key. Two ports that both lack it cannot talk in that partition.
	fullMember = 0x8000
	// pkeyTableLife is how long the keys of a port are remembered. Each of its 128 or so entries takes a command to
	// the firmware to read.
	pkeyTableLife = 10 * time.Minute
)

// PKey is an entry of an InfiniBand port's table of partition keys.
type PKey struct {
	Port  int    `json:"port"`
	Index int    `json:"index"`
	Key   string `json:"key"` // such as 0x8001
}

// pkeyTable is what was read of a port's table.
type pkeyTable struct {
	full []PKey
	read time.Time
}

// fullPKeys returns the keys with which a port is a full member, if it is none with its default key.
func (s *scanner) fullPKeys(hca string, port Port) []PKey {
	if port.DefaultPKey == "" || isFullPKey(port.DefaultPKey) {
		return nil
	}
	dir := portDir(hca, port.Number) + "/pkeys"
	table, known := s.earlierPKeys[dir]
	if !known || time.Since(table.read) > pkeyTableLife {
		table = pkeyTable{read: time.Now()}
		for index := range len(s.list(dir, "")) {
			if key := s.read(dir + "/" + strconv.Itoa(index)); isFullPKey(key) {
				table.full = append(table.full, PKey{Port: port.Number, Index: index, Key: key})
			}
		}
	}
	s.pkeys[dir] = table
	return table.full
}

// defaultPKey returns "" unless the port is an ACTIVE InfiniBand port. Before that, no subnet manager has set its keys.
func (s *scanner) defaultPKey(dir string, port Port) string {
	if port.LinkLayer != "InfiniBand" || !port.Active() {
		return ""
	}
	key := s.read(dir + "/pkeys/0")
	if _, err := strconv.ParseUint(key, 0, 16); err != nil {
		return ""
	}
	return key
}

// isFullPKey is false for 0x8000, which names no partition and marks an unused entry, as 0x0000 does.
func isFullPKey(text string) bool {
	key, err := strconv.ParseUint(text, 0, 16)
	return err == nil && key > fullMember
}
