package main

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	pb "statelatch/v1"
)

var errBroken = errors.New("the chain is broken")

// head is the last checked record of a chain. One sidecar writes one chain, and a fleet several.
type head struct {
	Sequence uint64 `json:"sequence"`
	Hash     string `json:"hash"`
}

var genesis = head{Hash: hex.EncodeToString(make([]byte, sha256.Size))}

// position is how far each chain has been checked. Its parts are saved together or not at all.
type position struct {
	Cursor string          `json:"cursor"`
	Heads  map[uint32]head `json:"heads"`
}

// advance checks that a record comes next in its chain. It believes only the header's bytes, hashed
// as they came.
func (p *position) advance(record *pb.LedgerRecord) error {
	var header struct {
		Chain        uint32 `json:"chain"`
		Sequence     uint64 `json:"sequence"`
		PreviousHash string `json:"previous_hash"`
	}
	if json.Unmarshal(record.GetHeader(), &header) != nil {
		return fmt.Errorf("%w: a record has no readable header", errBroken)
	}
	last := cmp.Or(p.Heads[header.Chain], genesis)
	next, hash := last.Sequence+1, sha256.Sum256(record.GetHeader())
	broken := fmt.Errorf("%w: in chain %d", errBroken, header.Chain)
	switch {
	case !bytes.Equal(hash[:], record.GetHash()):
		return fmt.Errorf("%w, record %d does not match its hash", broken, next)
	case header.Sequence != next:
		return fmt.Errorf("%w, expected record %d, got %d", broken, next, header.Sequence)
	case header.PreviousHash != last.Hash:
		return fmt.Errorf("%w, record %d does not follow the one before it", broken, next)
	}
	p.Heads[header.Chain] = head{next, hex.EncodeToString(hash[:])}
	return nil
}

// load refuses a damaged file, since starting again would accept a history that was rewritten.
func load(path string) (position, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return position{Heads: map[uint32]head{}}, nil
	}
	if err != nil {
		return position{}, err
	}
	var saved position
	if json.Unmarshal(text, &saved) != nil || len(saved.Heads) == 0 {
		return position{}, fmt.Errorf("%s does not hold a saved position", path)
	}
	return saved, nil
}

// save leaves the old file or the new one, whenever the process or the machine stops.
func (p *position) save(path string) error {
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(file).Encode(p), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
