package engine

import (
	"container/list"
	"crypto/sha256"
	"encoding/binary"
)

// A prefixKey names the tokens from the start of a text to the end of one of its pages,
// and all else that their states depend on. It is a cryptographic hash, so that no
// prompt can be made to find another's pages.
type prefixKey [sha256.Size]byte

// next returns the key of the prefix that is longer by these words.
func (k prefixKey) next(words []int32) prefixKey {
	data, _ := binary.Append(k[:], binary.LittleEndian, words) // which cannot fail for integers
	return sha256.Sum256(data)
}

// spare is the block that padding reads and writes. No sequence has it.
const spare = 0

// A pool keeps the accounts of one kind of block, and knows no device. A block is a page
// of tokens in all layers with the same window, or a slot with all recurrent states of a sequence.
//
// A block whose contents are final is published under the key of its prefix. Other
// sequences may then share it, and it keeps its contents until it is needed for something else.
type pool struct {
	recurrent bool
	window    int // the most tokens that its layers look at, or 0 for all
	pageSize  int
	bytes     int // of a block

	blocks    []block
	free      []int32
	idle      list.List // of the published blocks that nobody holds, with the next to be evicted first
	published map[prefixKey]int32
}

type block struct {
	holders int
	key     prefixKey
	idle    *list.Element
}

// blocksFor returns the most blocks that a text of some length needs at one time.
func (p *pool) blocksFor(length int) int {
	switch pages := ceilDiv(length, p.pageSize); {
	case p.recurrent:
		return 1
	case p.window > 0:
		return min(pages, ceilDiv(p.window-1, p.pageSize)+1)
	default:
		return pages
	}
}

// firstPage returns the first page that the token at a position sees.
func (p *pool) firstPage(position int) int {
	if p.window == 0 {
		return 0
	}
	return max(position+1-p.window, 0) / p.pageSize
}

// size includes the spare block.
func (p *pool) size() int { return len(p.blocks) }

func (p *pool) available() int { return len(p.free) + p.idle.Len() }

func (p *pool) used() int { return max(p.size()-1, 0) - p.available() }

// grow adds free blocks, up to the given size.
func (p *pool) grow(size int) {
	for b := size - 1; b >= max(p.size(), spare+1); b-- {
		p.free = append(p.free, i32(b))
	}
	p.blocks = append(p.blocks, make([]block, size-p.size())...)
}

// reset makes p a pool of so many free blocks.
func (p *pool) reset(size int) {
	p.blocks, p.free, p.published = nil, nil, map[prefixKey]int32{}
	p.idle.Init()
	p.grow(size)
}

// take returns a block to write to. One must be available.
func (p *pool) take() int32 {
	if n := len(p.free); n > 0 {
		b := p.free[n-1]
		p.free = p.free[:n-1]
		p.hold(b)
		return b
	}
	b := p.idle.Front().Value.(int32)
	p.hold(b)
	delete(p.published, p.blocks[b].key)
	return b
}

func (p *pool) hold(b int32) {
	if e := p.blocks[b].idle; e != nil {
		p.idle.Remove(e)
		p.blocks[b].idle = nil
	}
	p.blocks[b].holders++
}

func (p *pool) release(b int32) {
	p.blocks[b].holders--
	switch {
	case p.blocks[b].holders > 0:
	case p.isPublished(b):
		p.blocks[b].idle = p.idle.PushBack(b)
	default:
		p.free = append(p.free, b)
	}
}

// publish does nothing if another block has the key already.
func (p *pool) publish(b int32, key prefixKey) {
	if p.published[key] == spare {
		p.published[key], p.blocks[b].key = b, key
	}
}

func (p *pool) isPublished(b int32) bool { return p.published[p.blocks[b].key] == b }

// A span is the blocks that a sequence holds in one pool: its pages from the first on, or its slot.
type span struct {
	first  int
	blocks []int32
}

// end returns the number of the page after the last.
func (s span) end() int { return s.first + len(s.blocks) }
