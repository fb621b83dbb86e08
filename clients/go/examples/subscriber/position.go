package main

import (
	"bytes"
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

// position is how far the chain has been checked. Its parts are saved together or not at all.
type position struct {
	Cursor   string `json:"cursor"`
	Sequence uint64 `json:"sequence"`
	Hash     string `json:"hash"`
}

// advance checks that a record comes next. It believes only the header's bytes, hashed as they came.
func (p *position) advance(record *pb.LedgerRecord) error {
	var header struct {
		Sequence     uint64 `json:"sequence"`
		PreviousHash string `json:"previous_hash"`
	}
	next, hash := p.Sequence+1, sha256.Sum256(record.GetHeader())
	switch {
	case !bytes.Equal(hash[:], record.GetHash()):
		return fmt.Errorf("%w: record %d does not match its hash", errBroken, next)
	case json.Unmarshal(record.GetHeader(), &header) != nil:
		return fmt.Errorf("%w: record %d has no readable header", errBroken, next)
	case header.Sequence != next:
		return fmt.Errorf("%w: expected record %d, got %d", errBroken, next, header.Sequence)
	case header.PreviousHash != p.Hash:
		return fmt.Errorf("%w: record %d does not follow the one before it", errBroken, next)
	}
	p.Sequence, p.Hash = next, hex.EncodeToString(hash[:])
	return nil
}

// load refuses a damaged file, since starting again would accept a history that was rewritten.
func load(path string) (position, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return position{Hash: hex.EncodeToString(make([]byte, sha256.Size))}, nil
	}
	if err != nil {
		return position{}, err
	}
	var saved position
	if json.Unmarshal(text, &saved) != nil || len(saved.Hash) != 2*sha256.Size {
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
