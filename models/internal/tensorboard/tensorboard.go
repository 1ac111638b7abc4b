// Package tensorboard encodes scalars as TensorBoard's event files hold them:
// TFRecords, each with one Event of tensorboard/compat/proto/event.proto.
package tensorboard

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/bits"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// FilePrefix starts the name of an event file.
const FilePrefix = "events.out.tfevents."

// The field numbers of Event, Summary and Summary.Value.
const (
	eventWallTime    = 1
	eventStep        = 2
	eventFileVersion = 3
	eventSummary     = 5

	summaryValue = 1

	valueTag    = 1
	valueSimple = 2
)

// A Scalar is one point of the curve that Tag names.
type Scalar struct {
	Tag   string
	Value float64
}

// Header returns the first record of a file.
func Header(at time.Time) []byte {
	return record(appendField(event(at, 0), eventFileVersion, []byte("brain.Event:2")))
}

// Scalars returns the record of one step's scalars.
func Scalars(at time.Time, step int, scalars ...Scalar) []byte {
	var summary []byte
	for _, s := range scalars {
		value := appendField(nil, valueTag, []byte(s.Tag))
		value = protowire.AppendTag(value, valueSimple, protowire.Fixed32Type)
		value = protowire.AppendFixed32(value, math.Float32bits(float32(s.Value)))
		summary = appendField(summary, summaryValue, value)
	}
	return record(appendField(event(at, step), eventSummary, summary))
}

func event(at time.Time, step int) []byte {
	b := protowire.AppendTag(nil, eventWallTime, protowire.Fixed64Type)
	b = protowire.AppendFixed64(b, math.Float64bits(float64(at.UnixMicro())/1e6))
	if step == 0 {
		return b // the default
	}
	b = protowire.AppendTag(b, eventStep, protowire.VarintType)
	return protowire.AppendVarint(b, uint64(step))
}

func appendField(b []byte, field protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(b, field, protowire.BytesType), content)
}

// record frames data with its length, and follows each with its checksum.
func record(data []byte) []byte {
	b := binary.LittleEndian.AppendUint64(nil, uint64(len(data)))
	b = binary.LittleEndian.AppendUint32(b, maskedCRC(b))
	return binary.LittleEndian.AppendUint32(append(b, data...), maskedCRC(data))
}

func maskedCRC(data []byte) uint32 {
	return bits.RotateLeft32(crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)), -15) + 0xa282ead8
}
