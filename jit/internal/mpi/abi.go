package mpi

import (
	"fmt"

	"github.com/ebitengine/purego"
)

// A handle is a pointer in Open MPI and an int in MPICH. Both are passed in one register, and
// start at the same byte of a little-endian word.
type handle = uintptr

const threadFunneled = 1

// An abi holds the constants on which the two families of MPI differ.
type abi struct {
	name                    string
	world, byte, float, sum handle
	inPlace, statusIgnore   uintptr
}

// mpich is from MPICH's mpi.h. Intel's, Cray's and MVAPICH share it.
var mpich = abi{
	name:  "MPICH",
	world: 0x44000000, byte: 0x4c00010d, float: 0x4c00040a, sum: 0x58000003,
	inPlace: ^uintptr(0), statusIgnore: 1,
}

// openMPI returns the addresses of the objects that are Open MPI's handles.
func openMPI(find symbols) abi {
	return abi{
		name:  "Open MPI",
		world: find("ompi_mpi_comm_world"), byte: find("ompi_mpi_byte"), float: find("ompi_mpi_float"), sum: find("ompi_mpi_op_sum"),
		inPlace: 1, statusIgnore: 0,
	}
}

// A library holds the entry points of one MPI, as mpi.h declares them.
type library struct {
	abi
	path   string
	unload func()

	initThread         func(argc, argv uintptr, required int32, provided *int32)
	commRank, commSize func(comm handle, result *int32)
	iallgather         func(send *byte, n int32, sendType handle, receive *byte, m int32, receiveType, comm handle, request *handle)
	test               func(request *handle, done *int32, status uintptr)
	ibcast             func(data *byte, n int32, dtype handle, root int32, comm handle, request *handle)
	iallreduce         func(send uintptr, receive *float32, n int32, dtype, op, comm handle, request *handle)
	finalize           func()
	abort              func(comm handle, status int32)
}

// symbols returns the address of a library's symbol, or 0.
type symbols func(name string) uintptr

func bind(path string, find symbols) (*library, error) {
	l := &library{abi: openMPI(find), path: path, unload: func() {}}
	if l.world == 0 {
		l.abi = mpich
		if find("MPIR_Dup_fn") == 0 { // MPICH's mpi.h names this symbol, so all its derivatives export it
			return nil, fmt.Errorf("%s has the interface of neither Open MPI nor MPICH", path)
		}
	}
	for name, function := range map[string]any{
		"MPI_Init_thread": &l.initThread, "MPI_Comm_rank": &l.commRank, "MPI_Comm_size": &l.commSize,
		"MPI_Iallgather": &l.iallgather, "MPI_Test": &l.test, "MPI_Ibcast": &l.ibcast, "MPI_Iallreduce": &l.iallreduce,
		"MPI_Finalize": &l.finalize, "MPI_Abort": &l.abort,
	} {
		address := find(name)
		if address == 0 {
			return nil, fmt.Errorf("%s lacks %s; MPI 3 or later is needed", path, name)
		}
		purego.RegisterFunc(function, address)
	}
	return l, nil
}
