package tensorboard

import (
	"encoding/hex"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The bytes are what TensorBoard 2.22's RecordWriter writes for these events.
func TestRecords(t *testing.T) {
	at := time.Unix(1700000000, 5e8)
	require.Equal(t,
		"1800000000000000a37f4b220900002040fc54d9411a0d627261696e2e4576656e743a322b353110",
		hex.EncodeToString(Header(at)))
	require.Equal(t,
		"33000000000000000ca720560900002040fc54d94110ac022a250a110a0a747261696e2f6c6f7373150000c03f"+
			"0a100a096576616c2f6c6f7373150000000048078219",
		hex.EncodeToString(Scalars(at, 300, Scalar{"train/loss", 1.5}, Scalar{"eval/loss", 0})))
}
