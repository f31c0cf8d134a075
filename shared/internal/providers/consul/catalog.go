package consul

import (
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/shared/internal/resource"
)

// catalog is the registry of a node that no agent owns.
type catalog struct {
	*client
	at    locator
	owner string
}

const (
	// agentCheckID is the check that Consul keeps on every node with an agent.
	agentCheckID = "serfHealth"
	// lastWriteKey is node metadata that changes with every registration on a node that muster made.
	// That moves the node's index, so removing a node that was read as empty fails if it has filled since.
	lastWriteKey = "muster-write"
	// namespacedKey is node metadata for a node that has held a service in a named namespace. A read sees one namespace,
	// so such a node cannot be known to be empty.
	namespacedKey = "muster-namespaced"
)

func (c catalog) read(ctx context.Context) (entry, error) {
	live, err := c.readNode(ctx)
	if err != nil {
		return entry{}, err
	}
	if live.node != nil {
		checks, _, err := c.Health().Node(c.at.Node, reading(ctx))
		if err != nil {
			return entry{}, sorted("read the checks of Consul node "+c.at.Node, err)
		}
		live.takeChecks(checks)
	}
	if live.service == nil && !resource.IsCreating(ctx) {
		return live, c.confirmAbsence(ctx, mayRead("service", c.at.Name), mayRead("node", c.at.Node))
	}
	return live, nil
}

// nodeServices returns nil for a node that is not there, or that the token may not see.
func (c *client) nodeServices(ctx context.Context, name string) (*api.CatalogNodeServiceList, error) {
	// Not Catalog().Node: Consul 1.7 filters that by the services' ids, as though they were their names.
	found, _, err := c.Catalog().NodeServiceList(name, reading(ctx))
	// Failing a node of that name, Consul returns one whose id starts with it.
	if err != nil || found == nil || found.Node == nil || !strings.EqualFold(found.Node.Node, name) {
		return nil, sorted("read Consul node "+name, err)
	}
	return found, nil
}

func (c catalog) readNode(ctx context.Context) (entry, error) {
	found, err := c.nodeServices(ctx, c.at.Node)
	if found == nil {
		return entry{}, err
	}
	live := entry{node: found.Node}
	for _, service := range found.Services {
		if strings.EqualFold(service.ID, c.at.ID) {
			live.service = service
		} else {
			live.neighbours++
		}
	}
	return live, nil
}

// takeChecks picks what concerns the entry from its node's checks.
func (e *entry) takeChecks(checks api.HealthChecks) {
	for _, c := range checks {
		switch {
		case c.CheckID == agentCheckID:
			e.agentHealth = c.Status
		case e.service != nil && strings.EqualFold(c.ServiceID, e.service.ID):
			e.checks = append(e.checks, c)
		}
	}
}

func (c catalog) register(ctx context.Context, live entry, service *api.AgentService, checks []check, token string) error {
	w := c.onNode(live, service.Address, token)
	w.Service = service
	for _, wanted := range checks {
		written := wanted.inCatalog(service.ID)
		if old := live.check(written.CheckID); old != nil {
			written.Status, written.Output = old.Status, old.Output
		}
		w.Checks = append(w.Checks, written)
	}
	return c.write(ctx, w)
}

// onNode starts a write that makes the node, keeps up one that muster made, or leaves another's alone.
func (c catalog) onNode(live entry, address, token string) catalogWrite {
	node := live.node
	if node == nil {
		node = &api.Node{Node: c.at.Node, Meta: map[string]string{"external-node": "true", resource.OwnerKey: c.owner}}
	}
	if node.Meta[resource.OwnerKey] == "" {
		return catalogWrite{Node: node.Node, Address: node.Address, SkipNodeUpdate: true}
	}
	if address == "" || live.neighbours > 0 {
		address = node.Address // services without an address of their own rely on it
	}
	meta := maps.Clone(node.Meta)
	meta[lastWriteKey] = fmt.Sprintf("%s@%d", token, node.ModifyIndex) // a write that is sent again has the same token
	if c.at.ownNamespace() != "" {
		meta[namespacedKey] = "true"
	}
	return catalogWrite{Node: node.Node, ID: node.ID, Address: address, TaggedAddresses: node.TaggedAddresses, NodeMeta: meta}
}

func (c catalog) removeCheck(ctx context.Context, id string) error {
	_, err := c.Catalog().Deregister(&api.CatalogDeregistration{Node: c.at.Node, CheckID: id}, writing(ctx))
	return err
}

// startMaintenance adds the critical check that an agent would.
func (c catalog) startMaintenance(ctx context.Context) error {
	return c.write(ctx, catalogWrite{Node: c.at.Node, SkipNodeUpdate: true, Checks: []catalogCheck{{
		CheckID: maintenanceID(c.at.ID), ServiceID: c.at.ID, Name: "Service Maintenance Mode", Notes: drainReason,
		Status: api.HealthCritical,
	}}})
}

func (c catalog) endMaintenance(ctx context.Context) error {
	return c.removeCheck(ctx, maintenanceID(c.at.ID))
}

func (c catalog) deregister(ctx context.Context, live entry) error {
	tidy, err := c.mayRemove(ctx, live.node)
	if err != nil {
		return err
	}
	if tidy && live.neighbours == 0 {
		// One write removes both, so a crash cannot leave the node behind.
		if removed, err := c.removeNode(ctx, live.node); removed || err != nil {
			return err
		}
	}
	if _, err := c.Catalog().Deregister(&api.CatalogDeregistration{Node: c.at.Node, ServiceID: live.service.ID},
		writing(ctx)); err != nil || !tidy {
		return err
	}
	// The neighbours may have left at the same time, each counting on another to be the last.
	if live, err = c.readNode(ctx); err == nil && live.node != nil && live.service == nil && live.neighbours == 0 {
		_, err = c.removeNode(ctx, live.node)
	}
	return err
}

// mayRemove reports whether the node can go once it looks empty. Its services would go with it, so
// a shared node stays unless the token can see them all.
func (c catalog) mayRemove(ctx context.Context, node *api.Node) (bool, error) {
	if node.Meta[resource.OwnerKey] != c.owner {
		return false, nil
	}
	if own := node.Node == c.at.ownNode(c.at.ID); own || node.Meta[namespacedKey] != "" {
		return own, nil
	}
	lacking, err := c.lacks(ctx, mayRead("service_prefix", ""))
	return len(lacking) == 0, err
}

// removeNode removes the node unless it has changed since it was read.
func (c *client) removeNode(ctx context.Context, node *api.Node) (removed bool, err error) {
	read := api.Node{Node: node.Node, Partition: node.Partition, ModifyIndex: node.ModifyIndex}
	ops := api.TxnOps{{Node: &api.NodeTxnOp{Verb: api.NodeDeleteCAS, Node: read}}}
	// Through Raw, because the library's Txn drops the status code of a failure.
	_, err = c.Raw().Write("/v1/txn", ops, nil, writing(ctx))
	if says(err, "index is stale") {
		return false, nil
	}
	return err == nil, err
}
