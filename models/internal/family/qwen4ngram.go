package family

import (
	"fmt"
	"math"
	"math/big"
	"slices"

	"github.com/heddle-ml/heddle/models/internal/layers"
	"github.com/heddle-ml/heddle/models/internal/pyjson"
	"github.com/heddle-ml/heddle/models/internal/weights"
)

const nGramDefaults = `"ple_conv_kernel_size": 4, "ngram_size": 3, "heads_per_ngram": 8, "ngram_vocab_size_base": 20000000,
	"make_ngram_vocab_size_divisible_by": 128, "seed": 1234`

// readNGrams describes the n-gram embeddings of the blocks that ple_layer_ids counts from 1.
func (q *qwen4) readNGrams() {
	var c struct {
		Layers     []int `json:"ple_layer_ids"`
		Size       *int  `json:"ple_embed_dim"`
		ConvKernel int   `json:"ple_conv_kernel_size"`
		Order      int   `json:"ngram_size"`
		PerOrder   int   `json:"heads_per_ngram"`
		LeastRows  int   `json:"ngram_vocab_size_base"`
		Multiple   int64 `json:"make_ngram_vocab_size_divisible_by"`
		Seed       int64 `json:"seed"`
	}
	q.read(&c)
	if len(c.Layers) == 0 {
		return
	}
	size := pyjson.ValueOr(c.Size, q.Hidden)
	q.checkSize("ple_embed_dim", size, weights.MaxSize)
	q.checkSize("ple_conv_kernel_size", c.ConvKernel, 64)
	q.checkSize("ngram_size less 1", c.Order-1, 7)
	q.checkSize("heads_per_ngram", c.PerOrder, 64)
	q.checkSize("ngram_vocab_size_base", c.LeastRows, layers.MaxModulus)
	q.checkSize("make_ngram_vocab_size_divisible_by", int(c.Multiple), weights.MaxSize)
	heads := (c.Order - 1) * c.PerOrder
	if size%heads != 0 {
		q.refuse("the %d heads of the n-gram embedding do not divide ple_embed_dim (%d)", heads, size)
	}
	if len(q.EOS) == 0 || q.EOS[0] < 0 || int(q.EOS[0]) >= q.VocabSize {
		q.refuse("ple_layer_ids needs an eos_token_id in the vocabulary")
	}
	q.moreArithmetic = append(q.moreArithmetic, "seed", "ngram_size", "ngram_vocab_size_base", "eos_token_id")

	q.nGrams, q.Constants = map[int]layers.NGramEmbedding{}, map[string][]int64{}
	prime := int64(c.LeastRows) - 1
	for i, layer := range slices.Compact(slices.Sorted(slices.Values(c.Layers))) {
		q.checkSize("an entry of ple_layer_ids", layer, q.Layers)
		e := layers.NGramEmbedding{
			HyperConnections: q.streams, Size: size, ConvKernel: c.ConvKernel, EOS: q.EOS[0],
			Multipliers: hashMultipliers(c.Seed+10007*int64(i), c.Order, q.VocabSize),
		}
		var rows int64
		for range heads { // each head of the model has a prime of its own
			prime = nextPrime(prime)
			e.Moduli, rows = append(e.Moduli, prime), rows+prime
		}
		rows = (rows + c.Multiple - 1) / c.Multiple * c.Multiple
		if prime > layers.MaxModulus || rows > math.MaxInt32 {
			q.refuse("the n-gram embedding has %d rows, and %d for one head; the limits are %d and %d", rows, prime, math.MaxInt32, layers.MaxModulus)
		}
		e.Rows = int(rows)
		q.nGrams[layer-1] = e
		path := fmt.Sprintf("%s.layers.%d.ple.ple_embedding.", q.Root(), layer-1)
		q.Constants[path+"layer_multipliers"] = e.Multipliers
		q.Constants[path+"ngram_heads_vocab_sizes"] = e.Moduli
		q.Constants[path+"ngram_heads_offsets"] = e.Offsets()
		q.sharded = append(q.sharded, path+"ngram_embedding")
	}
}

func nextPrime(after int64) int64 {
	n := after + 1
	for !big.NewInt(n).ProbablyPrime(0) { // which is exact for 64 bits
		n++
	}
	return n
}

// hashMultipliers returns n odd numbers whose products with any id fit in an int64. They come
// from SplitMix64, starting with its second output.
func hashMultipliers(seed int64, n, vocabulary int) (multipliers []int64) {
	const gamma = 0x9E3779B97F4A7C15
	halves := uint64(math.MaxInt64 / int64(vocabulary) / 2)
	state := uint64(seed) + gamma // it wraps in transformers too
	for range n {
		state += gamma
		z := (state ^ state>>30) * 0xBF58476D1CE4E5B9
		z = (z ^ z>>27) * 0x94D049BB133111EB
		multipliers = append(multipliers, int64(2*((z^z>>31)%halves)+1))
	}
	return multipliers
}
